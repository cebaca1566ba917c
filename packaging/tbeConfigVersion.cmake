# Tells find_package whether this release serves a request. A later release of the same major version
# serves a program that asks for an earlier one, unless it lies beyond the range that was asked for.
set(PACKAGE_VERSION "@VERSION@")
string(REGEX MATCH "^[0-9]+" _tbe_major "${PACKAGE_VERSION}")

# For a range, PACKAGE_FIND_VERSION is its lower end.
if(NOT PACKAGE_FIND_VERSION_MAJOR EQUAL _tbe_major
   OR PACKAGE_VERSION VERSION_LESS PACKAGE_FIND_VERSION
   OR (PACKAGE_FIND_VERSION_RANGE_MAX STREQUAL "INCLUDE"
       AND PACKAGE_VERSION VERSION_GREATER PACKAGE_FIND_VERSION_MAX)
   OR (PACKAGE_FIND_VERSION_RANGE_MAX STREQUAL "EXCLUDE"
       AND PACKAGE_VERSION VERSION_GREATER_EQUAL PACKAGE_FIND_VERSION_MAX))
  set(PACKAGE_VERSION_COMPATIBLE FALSE)
else()
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
  if(PACKAGE_VERSION VERSION_EQUAL PACKAGE_FIND_VERSION)
    set(PACKAGE_VERSION_EXACT TRUE)
  endif()
endif()

# A 32-bit program cannot link these libraries. CMake shows the changed version in its message.
if(CMAKE_SIZEOF_VOID_P AND NOT CMAKE_SIZEOF_VOID_P EQUAL 8)
  set(PACKAGE_VERSION "${PACKAGE_VERSION} (64-bit)")
  set(PACKAGE_VERSION_UNSUITABLE TRUE)
endif()
