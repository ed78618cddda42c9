# The readers stand apart, so that a fuzzer can link them alone.
file(GLOB checkpoint_sources CONFIGURE_DEPENDS generate/checkpoint/*.c)
add_library(generate_checkpoint STATIC ${checkpoint_sources})
target_include_directories(generate_checkpoint PUBLIC generate)
target_link_libraries(generate_checkpoint PUBLIC inferop inferop_safetensors m)

file(GLOB engine_sources CONFIGURE_DEPENDS generate/*/*.c)
list(REMOVE_ITEM engine_sources ${checkpoint_sources})
add_library(generate_engine STATIC ${engine_sources})
target_link_libraries(generate_engine PUBLIC generate_checkpoint inferop_options)

file(GLOB command_sources CONFIGURE_DEPENDS generate/*.c)
add_executable(iop-generate ${command_sources})
target_link_libraries(iop-generate PRIVATE generate_engine)
