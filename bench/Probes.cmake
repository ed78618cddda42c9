# The probes' loops are compiled once for each instruction set, and optimised in every kind of build.

include(CheckCCompilerFlag)

# add_probe(NAME SOURCE flags...) defines PROBE_WITH_NAME for host_probes.c, unless the compiler refuses the flags.
function(add_probe name source)
    string(TOUPPER ${name} upper)
    string(JOIN " " flags -O2 ${ARGN})
    check_c_compiler_flag("${flags}" INFEROP_COMPILER_HAS_PROBE_${upper})
    if(NOT INFEROP_COMPILER_HAS_PROBE_${upper})
        return()
    endif()
    add_library(inferop_probes_${name} OBJECT ${source})
    target_compile_definitions(inferop_probes_${name} PRIVATE
        PROBE_${upper} PROBE_ISA="${name}" PROBE_LOOPS=probe_loops_${name} PROBE_DOTS=probe_${name})
    target_compile_options(inferop_probes_${name} PRIVATE -O2 -ffp-contract=fast ${ARGN})
    target_sources(inferop_bench PRIVATE $<TARGET_OBJECTS:inferop_probes_${name}>)
    set_property(SOURCE host_probes.c APPEND PROPERTY COMPILE_DEFINITIONS PROBE_WITH_${upper})
endfunction()

add_probe(generic probe_loops.c)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    add_probe(avx2 probe_loops.c -mavx2 -mfma)
    add_probe(avx512 probe_loops.c -mavx512f -mavx512bw -mfma)
    add_probe(avxvnni probe_dots.c -mavxvnni)
    add_probe(avx512_vnni probe_dots.c -mavx512vnni)
    add_probe(avx512_bf16 probe_dots.c -mavx512bf16)
    add_probe(amx probe_tiles.c -mamx-tile -mamx-bf16 -mamx-int8)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    add_probe(neon probe_loops.c)
    add_probe(neon_dotprod probe_dots.c -march=armv8.2-a+dotprod)
    add_probe(neon_i8mm probe_dots.c -march=armv8.2-a+i8mm)
    add_probe(neon_bf16 probe_dots.c -march=armv8.2-a+bf16)
endif()

# The library hides how it finds a CPU's features, so the probes have a copy, under names that cannot clash with it.
set(feature_sources ${PROJECT_SOURCE_DIR}/kernels/processor.c ${PROJECT_SOURCE_DIR}/kernels/cpu_features.c)
target_sources(inferop_bench PRIVATE ${feature_sources})
set_property(SOURCE host_probes.c APPEND PROPERTY INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/kernels)
foreach(name cpu_features request_tiles x86_features aarch64_features)
    set_property(SOURCE host_probes.c ${feature_sources} APPEND PROPERTY COMPILE_DEFINITIONS iop_${name}=probe_${name})
endforeach()
