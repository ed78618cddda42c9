inferop_add_test(safetensors SOURCES test_safetensors.c LIBRARIES inferop_safetensors)
inferop_add_test(bench_cost SOURCES test_bench_cost.c LIBRARIES inferop_bench)
inferop_add_test(recording SOURCES test_recording.c recordings.c LIBRARIES test_support inferop_cases LABELS tools)
# The linker can wrap the allocator only for code that is linked in.
inferop_add_test(recording_faults SOURCES test_recording_faults.c recordings.c ../robustness/allocator.c
    $<TARGET_OBJECTS:inferop_core> $<TARGET_OBJECTS:inferop_kernels> ${PROJECT_SOURCE_DIR}/src/plugin.c
    LIBRARIES test_support inferop_cases ${core_libraries} LABELS tools)
target_link_options(test_recording_faults PRIVATE
    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=posix_memalign,--wrap=free)

# The programs are tested from outside, with Python's standard library.
find_package(Python3 3.10 COMPONENTS Interpreter)
if(NOT Python3_FOUND)
    message(STATUS "Python 3.10 was not found, so the tests of inferop and iop-generate are left out")
    return()
endif()

set(environment INFEROP_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
if(INFEROP_SHARED)
    set(plugin_folder ${CMAKE_CURRENT_BINARY_DIR}/plugins)
    add_library(inferop-partial MODULE partial_plugin.c)
    add_library(inferop-complete MODULE ../unit/mock_plugin.c)
    target_compile_definitions(inferop-complete PRIVATE COMPLETE)
    foreach(plugin inferop-partial inferop-complete)
        set_target_properties(${plugin} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${plugin_folder})
        target_link_libraries(${plugin} PRIVATE reference_copy m)
    endforeach()
    list(APPEND environment INFEROP_TEST_PLUGINS=${plugin_folder})
    set_property(TEST recording APPEND PROPERTY ENVIRONMENT IOP_PLUGIN_PATH=${plugin_folder})
endif()

add_library(full_disk MODULE full_disk.c)
set_target_properties(full_disk PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# A locale that writes 0,5 and does not use UTF-8.
set(locales ${CMAKE_CURRENT_BINARY_DIR}/locales)
if(EXISTS /usr/share/i18n/locales/de_DE AND NOT EXISTS ${locales})
    file(MAKE_DIRECTORY ${locales})
    execute_process(COMMAND localedef -i de_DE -f ISO-8859-1 ${locales}/de_DE.ISO-8859-1)
endif()
list(APPEND environment INFEROP_TEST_LOCALES=${locales})
set_property(TEST recording APPEND PROPERTY ENVIRONMENT LOCPATH=${locales})

function(add_program_test name label)
    add_test(NAME ${name} COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py)
    set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}" LABELS ${label} TIMEOUT 600)
endfunction()

add_program_test(conformance conformance)
add_program_test(generate conformance)
add_program_test(generate_errors tools)
add_program_test(check tools)
add_program_test(record tools)
add_program_test(bench tools)
add_program_test(bench_views tools)
add_program_test(command_line tools)
