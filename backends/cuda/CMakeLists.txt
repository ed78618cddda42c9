# libinferop-cuda.so, the plug-in for NVIDIA GPUs. Building it needs the toolkit but no GPU.

if(NOT INFEROP_CUDA)
    return()
endif()
include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
    enable_language(CUDA)
    find_package(CUDAToolkit 13.0 QUIET)
endif()
if(NOT CMAKE_CUDA_COMPILER OR NOT TARGET CUDA::cublasLt OR NOT CUDAToolkit_FOUND)
    inferop_skip_plugin(cuda "no CUDA toolkit 13.0 or later with cuBLASLt was found")
    return()
endif()

set(INFEROP_CUDA_TARGETS "sm_80;sm_90a;compute_80" CACHE STRING
    "What the cuda plug-in holds: machine code (sm_N), and PTX for later GPUs (compute_N)")

inferop_add_plugin(cuda)

# nvcc spends seconds on the toolkit's headers for every file and target, so the sources are compiled in a few units.
function(add_unit name targets)
    list(TRANSFORM ARGN REPLACE ".+" "#include \"\\0\"\n" OUTPUT_VARIABLE includes)
    string(JOIN "" includes ${includes})
    set(unit ${CMAKE_CURRENT_BINARY_DIR}/${name}_unit.cu)
    file(CONFIGURE OUTPUT ${unit} CONTENT "${includes}")
    target_sources(inferop-cuda PRIVATE ${unit})
    list(TRANSFORM targets REPLACE "^[a-z]+_(.+)" "-gencode=arch=compute_\\1,code=\\0")
    set_source_files_properties(${unit} PROPERTIES COMPILE_OPTIONS "${targets}")
endfunction()

if("sm_90a" IN_LIST INFEROP_CUDA_TARGETS)
    add_unit(hopper sm_90a attention/wgmma.cu)
    target_compile_definitions(inferop-cuda PRIVATE IOP_CUDA_WITH_SM90A)
endif()
add_unit(attention "${INFEROP_CUDA_TARGETS}"
    attention/dispatch.cu attention/general.cu attention/mma.cu attention/plan.cu)
add_unit(products "${INFEROP_CUDA_TARGETS}"
    expert_product.cu gemm.cu linear.cu mla_preprocess.cu moe_experts.cu moe_route.cu product.cu)
add_unit(rows "${INFEROP_CUDA_TARGETS}"
    cache.cu device.cu elementwise.cu merge_attention.cu norm_rope_cache.cu plugin.cu rope.cu)

target_include_directories(inferop-cuda PRIVATE .)
target_link_libraries(inferop-cuda PRIVATE CUDA::cublasLt)
target_link_options(inferop-cuda PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/plugin_exports.map
                                         LINKER:-z,nodelete LINKER:--no-undefined)
set_target_properties(inferop-cuda PROPERTIES
    CUDA_STANDARD 17
    CUDA_STANDARD_REQUIRED ON
    CUDA_ARCHITECTURES OFF # older CMake rejects "90a"
    CUDA_RUNTIME_LIBRARY Static
    CUDA_VISIBILITY_PRESET hidden)

target_compile_options(inferop-cuda PRIVATE -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers)
if(INFEROP_WERROR)
    target_compile_options(inferop-cuda PRIVATE -Werror=all-warnings -Xcompiler=-Werror)
endif()
