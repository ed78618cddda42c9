# The library is linked in, so that the test can replace its kernels and watch its runner.
inferop_add_test(balance SOURCES test_balance.c simulation.c counting_kernels.c
    $<TARGET_OBJECTS:inferop_core> ${PROJECT_SOURCE_DIR}/src/plugin.c
    LIBRARIES inferop_kernels test_support inferop_bench ${core_libraries} ARGS "generic/linear.llama3-8b.m1" LABELS scaling)
target_include_directories(test_balance PRIVATE ${PROJECT_SOURCE_DIR}/src/cases ${PROJECT_SOURCE_DIR}/src) # both have a call.h
target_link_options(test_balance PRIVATE LINKER:--wrap=iop_run_phases,--wrap=random_tensor,--wrap=random_bit_patterns)
