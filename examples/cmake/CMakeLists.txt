# cmake -S . -B build -DCMAKE_PREFIX_PATH=UNPACKED_ARCHIVE
# cmake --build build && ctest --test-dir build
cmake_minimum_required(VERSION 3.20)
project(tbe_example C)

find_package(tbe 0.1 REQUIRED)
add_executable(lookup lookup.c)
target_link_libraries(lookup PRIVATE tbe::tbe)

enable_testing()
add_test(NAME prints_the_row COMMAND lookup cpu)
set_tests_properties(prints_the_row PROPERTIES PASS_REGULAR_EXPRESSION "^15 0 3 4\n$")

add_test(NAME reports_a_missing_gpu COMMAND lookup cuda)
set_tests_properties(reports_a_missing_gpu PROPERTIES
  ENVIRONMENT CUDA_VISIBLE_DEVICES=-1
  PASS_REGULAR_EXPRESSION "^error 14: ")
