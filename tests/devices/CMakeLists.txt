# ascend and kunlun, on the stubs of their vendors' libraries.
if(NOT TARGET inferop-ascend-stub)
    return()
endif()

add_library(device_test_support STATIC stubs.c vendor_calls.c resident.c)
target_link_libraries(device_test_support PUBLIC test_support ${CMAKE_DL_LIBS})
target_compile_definitions(device_test_support PUBLIC
    CANN_STUB="$<TARGET_FILE:inferop-cann-stub>" XPU_STUB="$<TARGET_FILE:inferop-xpu-stub>")
add_dependencies(device_test_support inferop-ascend-stub inferop-kunlun-stub)

foreach(name operators runtime failures graphs loading cann_stub)
    inferop_add_test(devices_${name} SOURCES test_${name}.c LIBRARIES device_test_support LABELS devices)
endforeach()

# Each stub again, but without one function.
foreach(vendor ascend kunlun)
    add_library(lacking_${vendor} MODULE)
    target_link_libraries(lacking_${vendor} PRIVATE inferop_${vendor}_stub)
    target_link_options(lacking_${vendor} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/lacking.map)
    set_target_properties(lacking_${vendor} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    add_dependencies(test_devices_loading lacking_${vendor} inferop-${vendor})
endforeach()
target_compile_definitions(test_devices_loading PRIVATE LACKING_CANN="$<TARGET_FILE:lacking_ascend>"
    LACKING_XPU="$<TARGET_FILE:lacking_kunlun>" KUNLUN_PLUGIN="$<TARGET_FILE:inferop-kunlun>")

find_program(INFEROP_TEST_CXX NAMES c++ g++ clang++)
if(INFEROP_TEST_CXX)
    add_test(NAME devices_shim_compiles COMMAND ${INFEROP_TEST_CXX} -std=c++17 -fsyntax-only -Wall -Wextra -Werror
        -I${CMAKE_CURRENT_SOURCE_DIR}/sdk -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/backends
        ${PROJECT_SOURCE_DIR}/backends/kunlun/shim/shim.cpp)
    set_tests_properties(devices_shim_compiles PROPERTIES LABELS devices)
endif()

find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
if(Python3_FOUND)
    add_test(NAME devices_programs COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_programs.py)
    set_tests_properties(devices_programs PROPERTIES LABELS devices TIMEOUT 600
        ENVIRONMENT "INFEROP_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY};PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/tools")
endif()
