# The options that choose a context, shared with the example engine.
add_library(inferop_options STATIC options.c)
target_include_directories(inferop_options PUBLIC .)
target_link_libraries(inferop_options PUBLIC inferop_safetensors)

add_executable(inferop_cli
    main.c info.c check.c bench.c bench_jobs.c bench_report.c bench_compare.c bench_sweep.c
    roofline.c case_paths.c text.c)
set_target_properties(inferop_cli PROPERTIES OUTPUT_NAME inferop)
target_link_libraries(inferop_cli PRIVATE inferop_bench inferop_options)
