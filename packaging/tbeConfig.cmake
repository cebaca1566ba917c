# Defines tbe::tbe, the library; tbe::tbe_valkey, the same with the client of a cluster; and
# tbe::command. Each is also a component of that name, and is defined whether asked for or not.
foreach(_tbe_name ${tbe_FIND_COMPONENTS})
  if(_tbe_name MATCHES "^(tbe|tbe_valkey|command)$")
    set(tbe_${_tbe_name}_FOUND TRUE)
  else()
    set(tbe_${_tbe_name}_FOUND FALSE)
    if(tbe_FIND_REQUIRED_${_tbe_name})
      set(tbe_FOUND FALSE)
      set(tbe_NOT_FOUND_MESSAGE
        "tbe has no component '${_tbe_name}'. Its components are tbe, tbe_valkey and command.")
      return()
    endif()
  endif()
endforeach()

if(TARGET tbe::tbe)
  return()
endif()

get_filename_component(_tbe_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

foreach(_tbe_name tbe tbe_valkey)
  add_library(tbe::${_tbe_name} SHARED IMPORTED)
  set_target_properties(tbe::${_tbe_name} PROPERTIES
    IMPORTED_LOCATION "${_tbe_prefix}/lib/lib${_tbe_name}.so.0"
    IMPORTED_SONAME lib${_tbe_name}.so.0
    INTERFACE_INCLUDE_DIRECTORIES "${_tbe_prefix}/include")
endforeach()

add_executable(tbe::command IMPORTED)
set_target_properties(tbe::command PROPERTIES IMPORTED_LOCATION "${_tbe_prefix}/bin/tbe")

unset(_tbe_name)
unset(_tbe_prefix)
