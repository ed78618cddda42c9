# The CPU kernels: an object library, so that the kernel tests can call what the shared library hides.

file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.c kernels/generic/*.c)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    file(GLOB avx2_sources CONFIGURE_DEPENDS kernels/avx2/*.c)
    set_source_files_properties(${avx2_sources} PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
    enable_language(ASM)
    file(GLOB avx2_tiles CONFIGURE_DEPENDS kernels/avx2/*.S)
    list(APPEND kernel_sources ${avx2_sources} ${avx2_tiles})
endif()
add_library(inferop_kernels OBJECT ${kernel_sources})
target_include_directories(inferop_kernels PUBLIC kernels backends include)
