# The Python package's extension. `pip install` builds it through pyproject.toml. Elsewhere it is left out of the
# default build, and is there for the linters and for work on it.

if(SKBUILD)
    find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
elseif(PROJECT_IS_TOP_LEVEL AND INFEROP_SHARED AND NOT CMAKE_CROSSCOMPILING)
    find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
endif()
if(NOT Python_FOUND)
    return()
endif()

file(GLOB sources CONFIGURE_DEPENDS extension/*.c)
add_library(inferop_python MODULE EXCLUDE_FROM_ALL ${sources})
set_target_properties(inferop_python PROPERTIES PREFIX "" OUTPUT_NAME _core SUFFIX .abi3.so INSTALL_RPATH $ORIGIN/lib
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(inferop_python PRIVATE inferop Python::Module)

if(SKBUILD)
    # A wheel holds no links, so the library's file takes the name that the loader looks for.
    install(FILES $<TARGET_FILE:inferop> DESTINATION inferop/lib RENAME $<TARGET_SONAME_FILE_NAME:inferop>
        COMPONENT python)
    install(TARGETS inferop_python LIBRARY DESTINATION inferop COMPONENT python)
    set_property(TARGET inferop_cli PROPERTY INSTALL_RPATH $ORIGIN/../lib)
    install(TARGETS inferop_cli RUNTIME DESTINATION inferop/bin COMPONENT python)
endif()
