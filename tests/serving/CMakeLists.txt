inferop_add_test(blocks SOURCES test_blocks.c LIBRARIES test_support generate_engine LABELS unit)
inferop_add_test(config SOURCES test_config.c LIBRARIES test_support generate_checkpoint LABELS unit)

find_package(Python3 3.10 COMPONENTS Interpreter)
if(NOT Python3_FOUND)
    return()
endif()

# They use the helpers and the pretend device of tests/tools.
get_directory_property(environment DIRECTORY ../tools DEFINITION environment)
list(APPEND environment PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/tools)
foreach(name serving request_files media checkpoint_files)
    add_test(NAME ${name} COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py)
    set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}" LABELS tools TIMEOUT 600)
endforeach()
