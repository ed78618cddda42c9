add_library(inferop_bench STATIC
    workloads.c model_config.c model_workloads.c builders.c product_builders.c random_data.c
    reroute.c cost.c host_probes.c probes.c measure.c)
target_include_directories(inferop_bench PUBLIC .)
target_link_libraries(inferop_bench PUBLIC inferop_cases)
if(INFEROP_OPENMP)
    target_link_libraries(inferop_bench PRIVATE OpenMP::OpenMP_C)
endif()

# The probes' loops are compiled once for each instruction set, and optimised in every kind of build.
function(add_probe_loops isa)
    add_library(inferop_probes_${isa} OBJECT probe_loops.c)
    target_compile_definitions(inferop_probes_${isa} PRIVATE PROBE_LOOPS=probe_loops_${isa} PROBE_ISA="${isa}")
    target_compile_options(inferop_probes_${isa} PRIVATE -O2 -ffp-contract=fast ${ARGN})
    target_sources(inferop_bench PRIVATE $<TARGET_OBJECTS:inferop_probes_${isa}>)
endfunction()

add_probe_loops(generic)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    add_probe_loops(avx2 -mavx2 -mfma)
endif()
