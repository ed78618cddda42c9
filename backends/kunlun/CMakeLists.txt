inferop_add_accelerator(kunlun xpu)

# The shim needs the vendor's C++ libraries, which ship as several packages.
set(INFEROP_KUNLUN_SDK "" CACHE STRING "Folders that hold Kunlun's XRE, XDNN, XFA and infer_ops, to build the shim")
if(NOT INFEROP_KUNLUN_SDK)
    return()
endif()
enable_language(CXX)
inferop_add_plugin(xpu-shim shim/shim.cpp)
set_target_properties(inferop-xpu-shim PROPERTIES OUTPUT_NAME iop-xpu-shim CXX_VISIBILITY_PRESET hidden CXX_STANDARD 17)
# Which types a template exists for differs between releases; this makes a missing one fail the build.
target_link_options(inferop-xpu-shim PRIVATE LINKER:-z,defs)
foreach(header xpu/runtime.h xpu/xdnn.h flash_api.h infer_ops.h)
    string(MAKE_C_IDENTIFIER INFEROP_KUNLUN_${header} found)
    find_path(${found} ${header} PATHS ${INFEROP_KUNLUN_SDK} PATH_SUFFIXES include NO_DEFAULT_PATH REQUIRED)
    target_include_directories(inferop-xpu-shim SYSTEM PRIVATE ${${found}})
endforeach()
foreach(library xpurt xpuapi xpu_flash_attention apiinfer)
    find_library(INFEROP_KUNLUN_${library} ${library} PATHS ${INFEROP_KUNLUN_SDK} PATH_SUFFIXES so lib lib64
        NO_DEFAULT_PATH REQUIRED)
    target_link_libraries(inferop-xpu-shim PRIVATE ${INFEROP_KUNLUN_${library}})
endforeach()
target_link_libraries(inferop-xpu-shim PRIVATE Threads::Threads)
