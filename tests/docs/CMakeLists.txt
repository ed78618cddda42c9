find_package(Python3 3.10 COMPONENTS Interpreter)
if(NOT Python3_FOUND OR CMAKE_CROSSCOMPILING OR NOT INFEROP_SHARED)
    return()
endif()

foreach(name samples pages)
    add_test(NAME docs.${name} COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py)
    set_tests_properties(docs.${name} PROPERTIES LABELS docs TIMEOUT 600
        ENVIRONMENT "INFEROP_BUILD=${PROJECT_BINARY_DIR};CC=${CMAKE_C_COMPILER};CFLAGS=${CMAKE_C_FLAGS}")
endforeach()
