# Defines tbe::tbe, the library, and tbe::command.
if(TARGET tbe::tbe)
  return()
endif()

get_filename_component(_tbe_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(tbe::tbe SHARED IMPORTED)
set_target_properties(tbe::tbe PROPERTIES
  IMPORTED_LOCATION "${_tbe_prefix}/lib/libtbe.so.0"
  IMPORTED_SONAME libtbe.so.0
  INTERFACE_INCLUDE_DIRECTORIES "${_tbe_prefix}/include")

add_executable(tbe::command IMPORTED)
set_target_properties(tbe::command PROPERTIES IMPORTED_LOCATION "${_tbe_prefix}/bin/tbe")

unset(_tbe_prefix)
