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

# The README's first C block is a whole program.
set(readme_example ${CMAKE_CURRENT_BINARY_DIR}/readme_example.c)
add_custom_command(OUTPUT ${readme_example}
    COMMAND ${CMAKE_COMMAND} -DMARKDOWN=${PROJECT_SOURCE_DIR}/README.md -DOUTPUT=${readme_example}
            -P ${CMAKE_CURRENT_SOURCE_DIR}/extract_c_block.cmake
    DEPENDS ${PROJECT_SOURCE_DIR}/README.md extract_c_block.cmake
    VERBATIM)
add_executable(readme_example ${readme_example})
set_target_properties(readme_example PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(readme_example PRIVATE inferop)
