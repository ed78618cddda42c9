inferop_add_test(safetensors SOURCES test_safetensors.c LIBRARIES inferop_safetensors)
inferop_add_test(bench_cost SOURCES test_bench_cost.c LIBRARIES inferop_bench)
add_test(NAME readme_example COMMAND readme_example)

# The programs are tested from outside, with Python's standard library.
find_package(Python3 3.10 COMPONENTS Interpreter)
if(NOT Python3_FOUND)
    message(STATUS "Python 3.10 was not found, so the tests of inferop and iop-generate are left out")
    return()
endif()

function(add_program_test name label)
    add_test(NAME ${name} COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py)
    set_tests_properties(${name} PROPERTIES
        ENVIRONMENT INFEROP_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY} LABELS ${label} TIMEOUT 600)
endfunction()

add_program_test(conformance conformance)
add_program_test(generate conformance)
add_program_test(generate_errors tools)
add_program_test(check tools)
add_program_test(bench tools)
add_program_test(command_line tools)
