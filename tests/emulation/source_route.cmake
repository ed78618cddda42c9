# lib/emulated/libinferop.so: the library's own objects, but for the kernels that need more than AVX2, which are compiled
# again against intrinsics/. Any program of this build runs on it, given LD_LIBRARY_PATH.

set(wide_folders avxvnni avx512 amx)
list(TRANSFORM wide_folders REPLACE ".+" "${PROJECT_SOURCE_DIR}/kernels/\\0/*.c" OUTPUT_VARIABLE patterns)
file(GLOB wide_sources CONFIGURE_DEPENDS ${patterns})
list(JOIN wide_folders "|" any_wide_folder)

add_library(emulated_objects OBJECT processor.c ${wide_sources})
target_include_directories(emulated_objects SYSTEM PRIVATE intrinsics)
target_link_libraries(emulated_objects PRIVATE inferop_kernels)
target_compile_options(emulated_objects PRIVATE -O1 -DIOP_ROLLED_LOOPS -mavx2 -mfma -mf16c -fno-strict-aliasing -Wno-psabi)
set_target_properties(emulated_objects PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

# For tests that call kernels themselves, in place of inferop_kernels.
add_library(emulated_kernels STATIC $<TARGET_OBJECTS:emulated_objects> $<TARGET_OBJECTS:tile_model>
    "$<FILTER:$<TARGET_OBJECTS:inferop_kernels>,EXCLUDE,/kernels/((${any_wide_folder})/[^/]*$|processor\\.c)>")
target_include_directories(emulated_kernels PUBLIC $<TARGET_PROPERTY:inferop_kernels,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(emulated_kernels PUBLIC m)
add_dependencies(emulated_kernels inferop_kernels)

inferop_add_library(inferop_emulated SHARED)
target_link_libraries(inferop_emulated PRIVATE emulated_kernels)
set(emulated_folder ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/emulated)
set_target_properties(inferop_emulated PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${emulated_folder})

# A test that skips has not run the kernels that it is here for.
function(add_emulated_test name cpu)
    add_test(NAME emulated.${cpu}.${name} COMMAND ${ARGN})
    set_tests_properties(emulated.${cpu}.${name} PROPERTIES LABELS emulated TIMEOUT 600
        ENVIRONMENT "LD_LIBRARY_PATH=${emulated_folder};IOP_EMULATED_CPU=${cpu}"
        FAIL_REGULAR_EXPRESSION "SKIPPED;(^|\n)skip ; 0 test\\(s\\) run")
endfunction()

# add_emulated_cpu(CPU ISA PROGRAMS...)
function(add_emulated_cpu cpu isa)
    if(isa STREQUAL avx_vnni AND NOT EXISTS ${PROJECT_SOURCE_DIR}/kernels/avxvnni/flags.cmake)
        return()
    elseif(NOT isa STREQUAL avx_vnni AND NOT EXISTS ${PROJECT_SOURCE_DIR}/kernels/${isa}/flags.cmake)
        return()
    endif()
    set(check inferop_cli check ${PROJECT_SOURCE_DIR}/tests/conformance/cases --isa ${isa})
    add_emulated_test(conformance ${cpu} ${check})
    add_emulated_test(conformance_packed ${cpu} ${check} --packed --threads 3 --batch-invariant)
    foreach(program ${ARGN})
        add_emulated_test(${program} ${cpu} test_${program} */${isa})
    endforeach()
endfunction()

add_emulated_cpu(alderlake avx_vnni quantised_products)
add_emulated_cpu(skylake avx512 kernels floats reproducible quantised_products)
add_emulated_cpu(sapphirerapids amx kernels floats reproducible quantised_products)
