# The C++ tests. Each folder tests the source folder of the same name. The Python files beside them
# run whole processes under pytest.
find_package(GTest REQUIRED)
include(GoogleTest)

# muster_test(NAME [USES ...]) makes one GoogleTest program of this folder's C++ files.
function(muster_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "USES")
  muster_files_of_this_folder(files)
  muster_executable(${name} SOURCES ${files} USES ${arg_USES} GTest::gtest_main GTest::gmock)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)
  add_dependencies(unit_tests ${name})
endfunction()

# Builds every program that ctest runs.
add_custom_target(unit_tests)

foreach(folder base check client discovery doubles fuzz gpu growth launcher/agent launcher/preload
        proto server support/programs watch)
  add_subdirectory(${folder})
endforeach()
