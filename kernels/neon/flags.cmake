inferop_add_kernels(PROCESSOR "aarch64|arm64" FLAGS -march=armv8-a
    EXTENSIONS dotprod=-march=armv8.2-a+dotprod i8mm=-march=armv8.2-a+i8mm bf16=-march=armv8.2-a+bf16)
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
    # Scheduling before register allocation hoists a tile's loads, and then spills its sums. -O3 only adds size.
    file(GLOB neon_sources ${CMAKE_CURRENT_LIST_DIR}/*.c)
    set_property(SOURCE ${neon_sources} APPEND PROPERTY COMPILE_OPTIONS -O2 -fno-schedule-insns)
endif()
