# The comparison's own logic. No peer is installed or run.
find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
if(Python3_FOUND)
    add_test(NAME comparison COMMAND Python3::Interpreter -B -m unittest discover -s ${CMAKE_CURRENT_SOURCE_DIR})
    set_tests_properties(comparison PROPERTIES ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/bench LABELS tools)
endif()
