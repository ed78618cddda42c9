inferop_add_test(struct_sizes SOURCES test_struct_sizes.c LIBRARIES test_support LABELS unit)

find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
if(Python3_FOUND AND NOT CMAKE_CROSSCOMPILING)
    add_test(NAME layouts COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_layouts.py)
    set_tests_properties(layouts PROPERTIES ENVIRONMENT CC=${CMAKE_C_COMPILER} LABELS unit)
endif()
