# See docs/emulation.md.

find_package(Python3 3.10 COMPONENTS Interpreter)
if(Python3_FOUND AND (INFEROP_COMPILER_HAS_AVX2 OR INFEROP_COMPILER_HAS_NEON)
        AND NOT CMAKE_C_FLAGS MATCHES "-march|-mcpu|-flto")
    string(REGEX REPLACE "llvm-objdump[^/]*$" objdump gnu_objdump "${CMAKE_OBJDUMP}") # clang brings its own
    add_test(NAME wide_instructions
        COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_wide_instructions.py
        ${gnu_objdump} $<TARGET_OBJECTS:inferop_core> $<TARGET_OBJECTS:inferop_kernels> COMMAND_EXPAND_LISTS)
    set_tests_properties(wide_instructions PROPERTIES LABELS tools)
endif()
if(NOT INFEROP_EMULATION)
    return()
endif()
if(Python3_FOUND AND NOT CMAKE_CROSSCOMPILING)
    add_test(NAME report COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_report.py)
    set_tests_properties(report PROPERTIES LABELS tools TIMEOUT 600
        ENVIRONMENT "INFEROP_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY};PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/tools")
endif()

# Each is PROGRAM, or PROGRAM:PREFIX for some of its tests.
set(property_tests kernels floats reproducible:batch quantised_products awkward_sizes guest:small_stack)
add_custom_target(emulated_programs DEPENDS inferop_cli)

# Emulation is slow, so a tenth of the seeds run unless IOP_TEST_EFFORT is set. A test that skips, or that matches
# nothing, has not run the kernels that it is here for.
function(add_emulated_test name)
    add_test(NAME emulated.${name} COMMAND sh -c [[IOP_TEST_EFFORT=${IOP_TEST_EFFORT:-0.1} exec "$@"]] sh ${ARGN})
    set_tests_properties(emulated.${name} PROPERTIES LABELS emulated TIMEOUT 3600
        FAIL_REGULAR_EXPRESSION "SKIPPED; 0 test\\(s\\) run")
endfunction()

function(add_property_tests cpu isa launcher)
    foreach(entry ${ARGN})
        string(REGEX MATCH "^([^:]+):?(.*)" entry ${entry})
        add_emulated_test(${cpu}.${isa}.${CMAKE_MATCH_1} ${launcher} $<TARGET_FILE:test_${CMAKE_MATCH_1}>
            ${CMAKE_MATCH_2}*/${isa})
        add_dependencies(emulated_programs test_${CMAKE_MATCH_1})
    endforeach()
endfunction()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64 AND CMAKE_CROSSCOMPILING_EMULATOR)
    include(aarch64.cmake)
endif()
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    return()
endif()

add_subdirectory(firmware)

include(CheckCSourceRuns)
check_c_source_runs([[int main(void) { return !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"); }]]
    INFEROP_HOST_HAS_AVX2)
find_path(SIMDE_INCLUDE_DIR simde/x86/avx512.h)
if(INFEROP_SHARED AND INFEROP_HOST_HAS_AVX2 AND SIMDE_INCLUDE_DIR AND INFEROP_COMPILER_HAS_AMX)
    include(source_route.cmake)
else()
    message(STATUS "The emulated kernels are left out: they need a shared library with every kernel, SIMDe and AVX2")
endif()
