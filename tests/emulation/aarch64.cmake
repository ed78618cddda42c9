# The property tests of a cross build, under qemu, which faults on an extension that its CPU lacks.

function(add_emulated_cpu name model)
    add_property_tests(${name} neon "${CMAKE_CROSSCOMPILING_EMULATOR};-cpu;${model}" ${ARGN})
endfunction()

# For tests whose names do not end with the instruction set.
function(add_emulated_program name model program pattern)
    add_emulated_test(${name} ${CMAKE_CROSSCOMPILING_EMULATOR} -cpu ${model} $<TARGET_FILE:test_${program}> ${pattern})
    add_dependencies(emulated_programs test_${program})
endfunction()

set(all_extensions max,sve=off,sme=off)
add_emulated_cpu(a72 cortex-a72 ${property_tests} sums:every integer_sums)
add_emulated_cpu(n1 neoverse-n1 quantised_products integer_sums)
add_emulated_cpu(max ${all_extensions} quantised_products kernels integer_sums engines)
add_emulated_program(max.word_kernels ${all_extensions} word_kernels */neon*/*)
add_emulated_program(a72.random_collectives cortex-a72 collectives random*)
add_emulated_program(a72.collectives cortex-a72 collectives *)

# scripts/test-emulated --sample leaves these out.
set_tests_properties(emulated.max.neon.engines emulated.a72.collectives PROPERTIES LABELS "emulated;slow")
