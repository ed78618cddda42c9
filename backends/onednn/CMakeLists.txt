# Not find_package(dnnl): Debian's asks for OpenCL's headers, which a CPU engine does not need.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h)
find_library(DNNL_LIBRARY dnnl)
find_package(OpenMP QUIET COMPONENTS C)
if(NOT DNNL_INCLUDE_DIR OR NOT DNNL_LIBRARY OR NOT OpenMP_C_FOUND)
    inferop_skip_plugin(onednn "oneDNN 2.6 or later (libdnnl-dev), or OpenMP, was not found")
    return()
endif()
add_library(inferop_dnnl INTERFACE)
target_include_directories(inferop_dnnl SYSTEM INTERFACE ${DNNL_INCLUDE_DIR})
target_link_libraries(inferop_dnnl INTERFACE ${DNNL_LIBRARY} OpenMP::OpenMP_C)

inferop_add_plugin(onednn onednn.c matmul.c)
target_link_libraries(inferop-onednn PRIVATE inferop_products inferop_dnnl)
