add_library(inferop_bench STATIC
    workloads.c model_config.c model_workloads.c builders.c product_builders.c random_data.c
    reroute.c cost.c host_probes.c probes.c rotation.c measure.c neighbours.c screening.c)
target_include_directories(inferop_bench PUBLIC .)
target_link_libraries(inferop_bench PUBLIC inferop_cases)
if(INFEROP_OPENMP)
    target_link_libraries(inferop_bench PRIVATE OpenMP::OpenMP_C)
endif()

include(Probes.cmake)
