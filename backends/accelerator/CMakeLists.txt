# What ascend and kunlun share: operators composed of a vendor's kernels, and the pretend device under both stubs.
file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/entry\\.c$")
add_library(inferop_accelerator STATIC ${sources})
target_include_directories(inferop_accelerator PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/backends)
target_link_libraries(inferop_accelerator PUBLIC Threads::Threads ${CMAKE_DL_LIBS} m)

file(GLOB stub_sources CONFIGURE_DEPENDS stub/*.c)
add_library(inferop_stub_device STATIC ${stub_sources})
target_link_libraries(inferop_stub_device PUBLIC inferop_accelerator)
target_compile_options(inferop_stub_device PRIVATE ${INFEROP_HOT_CODE})

# Builds the calling folder as the backends NAME and NAME-stub, which differ only in entry.c, and its folder `stub` as
# libiop-STUB-stub.so, the target inferop-STUB-stub.
function(inferop_add_accelerator name stub)
    file(GLOB adapter_sources CONFIGURE_DEPENDS *.c)
    add_library(inferop_${name}_adapter STATIC ${adapter_sources})
    target_link_libraries(inferop_${name}_adapter PUBLIC inferop_accelerator)
    foreach(backend ${name} ${name}-stub)
        inferop_add_plugin(${backend} ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/entry.c)
        target_compile_definitions(inferop-${backend} PRIVATE IOP_BACKEND_NAME="${backend}")
        target_link_libraries(inferop-${backend} PRIVATE inferop_${name}_adapter)
    endforeach()
    target_compile_definitions(inferop-${name}-stub PRIVATE IOP_WITH_STUB)

    file(GLOB stub_sources CONFIGURE_DEPENDS stub/*.c)
    add_library(inferop_${name}_stub OBJECT ${stub_sources})
    target_link_libraries(inferop_${name}_stub PUBLIC inferop_stub_device)
    inferop_add_plugin(${stub}-stub)
    target_link_libraries(inferop-${stub}-stub PRIVATE inferop_${name}_stub)
    set_target_properties(inferop-${stub}-stub PROPERTIES OUTPUT_NAME iop-${stub}-stub)
    add_dependencies(inferop-${name}-stub inferop-${stub}-stub)
endfunction()
