# The CPU kernels: an object library, so that the kernel tests can call what the shared library hides.
#
# A folder of kernels/ is built if it has a flags.cmake that calls inferop_add_kernels for this processor.

include(CheckCCompilerFlag)

set(INFEROP_KERNEL_FOLDERS "" CACHE STRING "The folders of kernels/ to build beside generic; empty for all")
set(INFEROP_KERNEL_FLAGS "" CACHE STRING "More compiler flags for those folders, as a list")

file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.c kernels/generic/*.c)
add_library(inferop_kernels OBJECT ${kernel_sources})
target_include_directories(inferop_kernels PUBLIC kernels backends include)
target_compile_options(inferop_kernels PRIVATE ${INFEROP_HOT_CODE})

# inferop_add_kernels(PROCESSOR regex FLAGS flags... [EXTENSIONS suffix=flag...])
# Builds the calling folder with FLAGS, but for its table.c. Files named *_SUFFIX.c get that extension's flag as well,
# and no others do, so that the compiler cannot use it unasked. A folder that the compiler cannot build is left out.
function(inferop_add_kernels)
    cmake_parse_arguments(PARSE_ARGV 0 arg "" PROCESSOR "FLAGS;EXTENSIONS")
    if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "${arg_PROCESSOR}")
        return()
    endif()
    set(folder ${CMAKE_CURRENT_LIST_DIR})
    cmake_path(GET folder FILENAME name)
    if(INFEROP_KERNEL_FOLDERS AND NOT name IN_LIST INFEROP_KERNEL_FOLDERS)
        return()
    endif()
    string(TOUPPER ${name} upper)
    list(TRANSFORM arg_EXTENSIONS REPLACE "^[a-z0-9]+=(.*)" "\\1" OUTPUT_VARIABLE extension_flags)
    string(JOIN " " all_flags ${arg_FLAGS} ${extension_flags})
    check_c_compiler_flag("${all_flags}" INFEROP_COMPILER_HAS_${upper})
    if(NOT INFEROP_COMPILER_HAS_${upper})
        message(WARNING "The ${name} kernels are left out, since the compiler refuses ${all_flags}")
        return()
    endif()

    file(GLOB wide CONFIGURE_DEPENDS ${folder}/*.c)
    file(GLOB assembly CONFIGURE_DEPENDS ${folder}/*.S)
    target_sources(inferop_kernels PRIVATE ${wide} ${assembly})
    list(REMOVE_ITEM wide ${folder}/table.c)
    # Unoptimised, the templates would keep all their dead branches, and take far longer to compile.
    set(optimise "$<$<OR:$<CONFIG:Debug>,$<CONFIG:>>:-O2>")
    set_property(SOURCE ${wide} PROPERTY COMPILE_OPTIONS ${optimise} ${arg_FLAGS} ${INFEROP_KERNEL_FLAGS})
    foreach(extension flag IN ZIP_LISTS arg_EXTENSIONS extension_flags)
        string(REGEX MATCH "^[a-z0-9]+" suffix ${extension})
        set(extended ${wide})
        list(FILTER extended INCLUDE REGEX "_${suffix}\\.c$")
        set_property(SOURCE ${extended} APPEND PROPERTY COMPILE_OPTIONS ${flag})
    endforeach()
    set_property(SOURCE kernels/kernels.c kernels/sums.c APPEND PROPERTY COMPILE_DEFINITIONS IOP_WITH_${upper})
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    enable_language(ASM)
endif()
file(GLOB kernel_folders CONFIGURE_DEPENDS kernels/*/flags.cmake)
foreach(flags_file ${kernel_folders})
    include(${flags_file})
endforeach()
