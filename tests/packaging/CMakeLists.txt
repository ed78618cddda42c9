# test_packages.py needs the finished build and may install a package, so scripts/test-packages runs it.

# The C++ test takes the C flags, so that a sanitizer covers it too. Its compiler must therefore be of the same make.
if(CMAKE_C_COMPILER_ID STREQUAL Clang AND NOT DEFINED ENV{CXX})
    find_program(CMAKE_CXX_COMPILER clang++)
endif()
include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER AND NOT CMAKE_CROSSCOMPILING)
    enable_language(CXX)
endif()
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL CMAKE_C_COMPILER_ID)
    message(STATUS "No C++ compiler matches the C compiler, so the test of inferop.hpp is left out")
    return()
endif()

string(APPEND CMAKE_CXX_FLAGS " ${CMAKE_C_FLAGS}")
inferop_add_test(cpp SOURCES test_cpp.cpp LABELS unit)
set_target_properties(test_cpp PROPERTIES CXX_STANDARD 11 CXX_EXTENSIONS OFF)
target_compile_options(test_cpp PRIVATE
    -O0 -Wall -Wextra -Wpedantic -Wshadow -Wconversion $<$<BOOL:${INFEROP_WERROR}>:-Werror>)
