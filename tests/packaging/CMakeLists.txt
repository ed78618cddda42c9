# test_packages.py needs the finished build and may install a package, so scripts/test-packages runs it.
include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER OR CMAKE_CROSSCOMPILING)
    return()
endif()
enable_language(CXX)

# It takes the C flags, so that a sanitizer covers it too.
string(APPEND CMAKE_CXX_FLAGS " ${CMAKE_C_FLAGS}")
inferop_add_test(cpp SOURCES test_cpp.cpp LABELS unit)
set_target_properties(test_cpp PROPERTIES CXX_STANDARD 11 CXX_EXTENSIONS OFF)
target_compile_options(test_cpp PRIVATE -O0 -Wall -Wextra -Wpedantic -Wshadow -Wconversion $<$<BOOL:${INFEROP_WERROR}>:-Werror>)
