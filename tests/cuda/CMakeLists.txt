# Every test here is skipped, with the reason, where there is no GPU.
if(NOT TARGET inferop-cuda)
    return()
endif()
find_package(CUDAToolkit REQUIRED QUIET)

add_library(cuda_test_support STATIC gpu_suite.c attention_cases.c)
target_link_libraries(cuda_test_support PUBLIC test_support)
add_dependencies(cuda_test_support inferop-cuda)

foreach(name attention context graphs indices operators)
    inferop_add_test(cuda_${name} SOURCES test_${name}.c LIBRARIES cuda_test_support LABELS cuda)
endforeach()
target_link_libraries(test_cuda_graphs PRIVATE CUDA::cudart_static)

# Runs a command if there is a GPU.
add_executable(with_gpu with_gpu.c)
set_target_properties(with_gpu PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(with_gpu PRIVATE cuda_test_support)

function(add_gpu_command name environment)
    add_test(NAME cuda_${name} COMMAND with_gpu ${ARGN})
    set_tests_properties(cuda_${name} PROPERTIES
        ENVIRONMENT "${environment}" SKIP_RETURN_CODE 77 TIMEOUT 600 LABELS cuda)
endfunction()

set(check $<TARGET_FILE:inferop_cli> check --backend cuda ${PROJECT_SOURCE_DIR}/tests/conformance/cases)
add_gpu_command(conformance "" ${check})
add_gpu_command(conformance_packed "" ${check} --packed)
add_gpu_command(conformance_portable IOP_ISA=sm80 ${check})
add_gpu_command(attention_portable IOP_ISA=sm80 $<TARGET_FILE:test_cuda_attention>)

find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
if(Python3_FOUND)
    add_gpu_command(generate "INFEROP_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY};INFEROP_TEST_BACKEND=cuda"
        ${Python3_EXECUTABLE} -B ${PROJECT_SOURCE_DIR}/tests/tools/test_generate.py Results)
endif()
