# lib/emulated/libinferop.so: the library's own objects, but for the kernels that need more than AVX2, which are compiled
# again against intrinsics/. Any program of this build runs on it, given LD_LIBRARY_PATH.

add_library(emulated_cpu OBJECT model.c processor.c)
target_link_libraries(emulated_cpu PRIVATE inferop_kernels)
set_source_files_properties(model.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma")

set(wide_folders avxvnni avx512 amx)
list(TRANSFORM wide_folders REPLACE ".+" "${PROJECT_SOURCE_DIR}/kernels/\\0/*.c" OUTPUT_VARIABLE patterns)
file(GLOB wide_sources CONFIGURE_DEPENDS ${patterns})
list(JOIN wide_folders "|" any_wide_folder)

add_library(emulated_objects OBJECT ${wide_sources})
target_include_directories(emulated_objects SYSTEM PRIVATE intrinsics)
target_link_libraries(emulated_objects PRIVATE inferop_kernels)
target_compile_options(emulated_objects PRIVATE -O1 -DIOP_ROLLED_LOOPS -mavx2 -mfma -mf16c -fno-strict-aliasing
    -Wno-psabi ${INFEROP_KERNEL_FLAGS})
set_target_properties(emulated_objects PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

# For tests that call kernels themselves, in place of inferop_kernels.
add_library(emulated_kernels STATIC $<TARGET_OBJECTS:emulated_objects> $<TARGET_OBJECTS:emulated_cpu>
    "$<FILTER:$<TARGET_OBJECTS:inferop_kernels>,EXCLUDE,/kernels/((${any_wide_folder})/[^/]*$|processor\\.c)>")
target_include_directories(emulated_kernels PUBLIC $<TARGET_PROPERTY:inferop_kernels,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(emulated_kernels PUBLIC m)
add_dependencies(emulated_kernels inferop_kernels)

inferop_add_library(inferop_emulated SHARED)
target_link_libraries(inferop_emulated PRIVATE emulated_kernels)
set(emulated_folder ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/emulated)
set_target_properties(inferop_emulated PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${emulated_folder})

# These call kernels themselves, so they are linked again.
foreach(name sums integer_sums)
    add_executable(test_emulated_${name} $<TARGET_OBJECTS:test_${name}>)
    set_target_properties(test_emulated_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
    target_link_libraries(test_emulated_${name} PRIVATE test_support emulated_kernels)
    add_dependencies(test_emulated_${name} test_${name})
endforeach()

function(add_emulated_cpu cpu isa)
    set(launcher env LD_LIBRARY_PATH=${emulated_folder} IOP_EMULATED_CPU=${cpu})
    set(check ${launcher} $<TARGET_FILE:inferop_cli> check ${PROJECT_SOURCE_DIR}/tests/conformance/cases --isa ${isa})
    add_emulated_test(${cpu}.${isa}.conformance ${check})
    add_emulated_test(${cpu}.${isa}.conformance_packed ${check} --packed --threads 3 --batch-invariant)
    add_property_tests(${cpu} ${isa} "${launcher}" ${ARGN})
endfunction()

add_emulated_cpu(alderlake avx_vnni quantised_products emulated_integer_sums kernels:quantized)
add_emulated_cpu(skylake avx512 ${property_tests} emulated_integer_sums emulated_sums)
add_emulated_cpu(sapphirerapids amx ${property_tests} emulated_integer_sums)
add_property_tests(sapphirerapids avx512 "env;LD_LIBRARY_PATH=${emulated_folder}" quantised_products kernels
    emulated_integer_sums)
add_dependencies(emulated_programs inferop_emulated)
