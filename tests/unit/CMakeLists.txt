function(add_unit_test name)
    inferop_add_test(${name} SOURCES test_${name}.c LIBRARIES test_support ${ARGN} LABELS unit)
endfunction()

foreach(name kernels reproducible memory refusals structs context floats weights attention cache moe mla
        rope_table rope_config quantize recipes graphs)
    add_unit_test(${name})
endforeach()

option(INFEROP_TEST_SAMPLE "The two slowest tests take fewer seeds" OFF)
if(INFEROP_TEST_SAMPLE)
    set_tests_properties(kernels reproducible PROPERTIES ENVIRONMENT IOP_TEST_EFFORT=0.4)
endif()

add_unit_test(tensors)
include(CheckIncludeFile)
check_include_file(dlpack/dlpack.h HAVE_DLPACK)
target_compile_definitions(test_tensors PRIVATE $<$<BOOL:${HAVE_DLPACK}>:HAVE_DLPACK>)

# The library hides these functions, so the test compiles its own copies.
add_unit_test(host)
target_sources(test_host PRIVATE ${PROJECT_SOURCE_DIR}/src/topology.c)
target_include_directories(test_host PRIVATE ${PROJECT_SOURCE_DIR}/src)
add_unit_test(dispatch inferop_kernels)

# Backends made for the tests wrap their own copy of reference.
file(GLOB reference_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/backends/reference/*.c)
add_library(reference_copy OBJECT ${reference_sources})
target_include_directories(reference_copy PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/backends)
add_unit_test(harness reference_copy)

add_unit_test(threads)
if(INFEROP_OPENMP)
    find_package(OpenMP REQUIRED COMPONENTS C)
    target_link_libraries(test_threads PRIVATE OpenMP::OpenMP_C)
    foreach(setting OMP_THREAD_LIMIT=2 OMP_DYNAMIC=true OMP_PROC_BIND=true)
        add_test(NAME threads.${setting} COMMAND test_threads)
        set_tests_properties(threads.${setting} PROPERTIES ENVIRONMENT ${setting} TIMEOUT 600 LABELS unit)
    endforeach()
endif()

if(INFEROP_SHARED)
    set(plugin_folder ${CMAKE_CURRENT_BINARY_DIR}/plugins)
    add_unit_test(plugins)
    target_compile_definitions(test_plugins PRIVATE PLUGIN_FOLDER="${plugin_folder}")
    foreach(name mock otherabi)
        add_library(inferop-${name} MODULE mock_plugin.c)
        set_target_properties(inferop-${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${plugin_folder})
        target_link_libraries(inferop-${name} PRIVATE reference_copy m)
        add_dependencies(test_plugins inferop-${name})
    endforeach()
    target_compile_definitions(inferop-otherabi PRIVATE OTHER_ABI)

    add_test(NAME exports COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DLIBRARY=$<TARGET_FILE:inferop>
        -DHEADERS=${PROJECT_SOURCE_DIR}/include/inferop -P ${CMAKE_CURRENT_SOURCE_DIR}/check_exports.cmake)
    set_tests_properties(exports PROPERTIES LABELS unit)
endif()

# Each header must stand alone, and no struct may have padding in which a later field could hide.
file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/inferop/*.h)
foreach(language c c++)
    add_test(NAME headers.${language} COMMAND ${CMAKE_C_COMPILER} -x ${language} -std=${language}11 -fsyntax-only
        -Wall -Wextra -Wpedantic -Wpadded -Wconversion -Wundef -Werror ${headers})
    set_tests_properties(headers.${language} PROPERTIES LABELS unit SKIP_REGULAR_EXPRESSION "cannot execute .*cc1plus")
endforeach()
