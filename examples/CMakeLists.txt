add_executable(iop-generate
    generate/main.c generate/generate.c generate/logits_file.c
    generate/settings.c generate/config.c generate/families.c generate/checkpoint.c generate/loader.c generate/weights.c
    generate/model.c generate/buffers.c generate/pass.c generate/feed_forward.c generate/latent_attention.c)
target_link_libraries(iop-generate PRIVATE inferop inferop_safetensors inferop_options m)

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
