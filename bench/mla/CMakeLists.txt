add_executable(mla_paths mla_paths.c)
target_link_libraries(mla_paths PRIVATE inferop)
set_target_properties(mla_paths PROPERTIES OUTPUT_NAME iop-mla-paths)
