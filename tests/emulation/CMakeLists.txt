# See docs/emulation.md.

if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    return()
endif()

add_library(tile_model OBJECT model.c)
target_compile_options(tile_model PRIVATE -mavx2 -mfma)

add_subdirectory(firmware)

include(CheckCSourceRuns)
check_c_source_runs([[int main(void) { return !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"); }]]
    INFEROP_HOST_HAS_AVX2)
find_path(SIMDE_INCLUDE_DIR simde/x86/avx512.h)
if(INFEROP_SHARED AND INFEROP_HOST_HAS_AVX2 AND SIMDE_INCLUDE_DIR)
    include(source_route.cmake)
else()
    message(STATUS "The emulated kernels are left out, since they need a shared library, SIMDe and a CPU with AVX2")
endif()
