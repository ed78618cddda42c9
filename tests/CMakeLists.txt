pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
if(NOT CMOCKA_FOUND)
    message(STATUS "cmocka was not found, so the tests are left out")
    return()
endif()

# The time goes into compiling the tests, not into running their own code.
add_compile_options($<$<CONFIG:Release>:-O1>)

# inferop_add_test(NAME SOURCES files... [LIBRARIES targets...] [ARGS arguments...] [LABELS labels...])
# Builds the cmocka program test_NAME and registers it as NAME. Exit status 77 reports the whole program as skipped.
function(inferop_add_test name)
    cmake_parse_arguments(PARSE_ARGV 1 test "" "" "SOURCES;LIBRARIES;ARGS;LABELS")
    add_executable(test_${name} ${test_SOURCES})
    set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
    target_link_libraries(test_${name} PRIVATE inferop PkgConfig::CMOCKA m ${test_LIBRARIES})
    add_test(NAME ${name} COMMAND test_${name} ${test_ARGS})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 LABELS "${test_LABELS}")
endfunction()

inferop_add_folders(support unit quantised tools *)
