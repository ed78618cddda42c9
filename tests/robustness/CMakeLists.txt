foreach(name mutations big guest awkward_sizes)
    inferop_add_test(${name} SOURCES test_${name}.c LIBRARIES test_support LABELS robustness)
endforeach()

# The linker can wrap the allocator only for code that is linked in, so this test holds the library's objects itself.
inferop_add_test(faults SOURCES test_faults.c allocator.c $<TARGET_OBJECTS:inferop_core> $<TARGET_OBJECTS:inferop_kernels>
    ${PROJECT_SOURCE_DIR}/src/plugin.c LIBRARIES test_support ${core_libraries} LABELS robustness)
target_link_options(test_faults PRIVATE
    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=posix_memalign,--wrap=free)

if(INFEROP_SHARED)
    add_executable(test_reloading test_reloading.c)
    set_target_properties(test_reloading PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
    target_include_directories(test_reloading PRIVATE ${PROJECT_SOURCE_DIR}/include)
    target_link_libraries(test_reloading PRIVATE ${CMAKE_DL_LIBS})
    add_test(NAME reloading COMMAND test_reloading $<TARGET_FILE:inferop>)
    set_tests_properties(reloading PROPERTIES LABELS robustness)
endif()
