# Reading checkpoints and holding their tensors on a device: what the command and the example engine share.
add_library(inferop_safetensors STATIC problem.c json.c safetensors.c mapped_file.c arena.c
    ../rotary/lenient_json.c)
target_include_directories(inferop_safetensors PUBLIC .)
target_link_libraries(inferop_safetensors PUBLIC inferop PkgConfig::CJSON m)

add_library(inferop_cases STATIC call.c case_file.c case_params.c case_parts.c case_call.c case_check.c)
target_link_libraries(inferop_cases PUBLIC inferop_safetensors)
