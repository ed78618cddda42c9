# firmware.bin, a ROM for Bochs. Only scripts/test-emulated builds it.

add_executable(bochs_firmware EXCLUDE_FROM_ALL entry.S boot.c instructions.c pages.c system_calls.c traps.c ../model.c)
set_target_properties(bochs_firmware PROPERTIES POSITION_INDEPENDENT_CODE OFF
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/firmware.ld)
# gcc warns of any access through a constant address.
target_compile_options(bochs_firmware PRIVATE -O2 -mavx2 -mfma -ffreestanding -fno-strict-aliasing -fno-pie
    -fno-stack-protector -fcf-protection=none -U_FORTIFY_SOURCE -Wno-array-bounds)
target_link_options(bochs_firmware PRIVATE -nostdlib -static
    LINKER:-T,${CMAKE_CURRENT_SOURCE_DIR}/firmware.ld,--build-id=none)
add_custom_command(TARGET bochs_firmware POST_BUILD
    COMMAND ${CMAKE_OBJCOPY} -O binary $<TARGET_FILE:bochs_firmware> ${PROJECT_BINARY_DIR}/tests/firmware.bin)
