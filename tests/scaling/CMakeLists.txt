# The library is linked in, so that these tests can replace its kernels and watch its runner.
add_library(simulation OBJECT simulation.c counting_kernels.c ${PROJECT_SOURCE_DIR}/src/plugin.c)
# Both folders have a call.h.
target_include_directories(simulation PRIVATE ${PROJECT_SOURCE_DIR}/src/cases ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(simulation PUBLIC inferop_kernels test_support inferop_bench ${core_libraries})
target_link_options(simulation INTERFACE LINKER:--wrap=iop_run_phases,--wrap=random_tensor,--wrap=random_bit_patterns)

function(add_scaling_test name)
    inferop_add_test(${name} SOURCES test_${name}.c $<TARGET_OBJECTS:inferop_core>
        LIBRARIES simulation inferop_kernels ARGS ${ARGN} LABELS scaling)
endfunction()

# The other levels cut their work much as one of these does.
if(INFEROP_TEST_SAMPLE)
    set(sampled_levels "avx2/*" "amx/*" "neon/*")
endif()
add_scaling_test(balance ${sampled_levels})
add_scaling_test(growth)
add_scaling_test(neighbours)

inferop_add_test(one_pass SOURCES test_one_pass.c LIBRARIES test_support LABELS unit)
