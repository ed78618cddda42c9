inferop_add_test(quantised_products SOURCES test_products.c LIBRARIES test_support LABELS unit)

# The library hides iop_gemm, so the test compiles its own copy.
set(cpu ${PROJECT_SOURCE_DIR}/backends/cpu)
file(GLOB gemm_sources CONFIGURE_DEPENDS ${cpu}/gemm*.c ${cpu}/packing.c ${cpu}/runner.c ${cpu}/strips.c
    ${cpu}/quantised/*.c ${cpu}/words/*.c)
inferop_add_test(integer_sums SOURCES test_integer_sums.c ${gemm_sources} LIBRARIES test_support inferop_kernels
    LABELS unit)
