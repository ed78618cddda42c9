# `cmake --install`, in the components runtime, plugins, tools and development. Every installed file refers to the
# others by a relative path, so that the tree can be moved.

if(TARGET inferop_static)
    add_library(inferop::inferop_static ALIAS inferop_static)
endif()

option(INFEROP_INSTALL "Add the rules that install inferop" ${PROJECT_IS_TOP_LEVEL})
if(NOT INFEROP_INSTALL)
    return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The path from one installed folder to another, as `result`.
function(inferop_relative_path result from to)
    cmake_path(ABSOLUTE_PATH from BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
    cmake_path(ABSOLUTE_PATH to BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
    cmake_path(RELATIVE_PATH to BASE_DIRECTORY ${from} OUTPUT_VARIABLE path)
    set(${result} ${path} PARENT_SCOPE)
endfunction()

# What the static library needs, as linker flags: a user of the shared one then needs no package of theirs to be found.
set(static_needs ${CJSON_LDFLAGS})
if(INFEROP_HWLOC)
    list(APPEND static_needs ${HWLOC_LDFLAGS})
endif()
if(INFEROP_OPENMP)
    list(TRANSFORM OpenMP_C_LIB_NAMES PREPEND -l OUTPUT_VARIABLE openmp_flags)
    list(APPEND static_needs ${openmp_flags})
endif()
list(APPEND static_needs -lpthread -lm)
list(REMOVE_DUPLICATES static_needs)

if(INFEROP_SHARED)
    set(libraries inferop inferop_static)
else()
    set(libraries inferop)
endif()
list(GET libraries -1 static_library)
get_target_property(build_needs ${static_library} INTERFACE_LINK_LIBRARIES)
list(TRANSFORM build_needs REPLACE ".+" "$<BUILD_INTERFACE:\\0>")
list(TRANSFORM static_needs REPLACE ".+" "$<INSTALL_INTERFACE:\\0>" OUTPUT_VARIABLE installed_needs)
set_property(TARGET ${static_library} PROPERTY INTERFACE_LINK_LIBRARIES ${build_needs} ${installed_needs})

install(TARGETS ${libraries} EXPORT inferop
    LIBRARY COMPONENT runtime NAMELINK_COMPONENT development
    ARCHIVE COMPONENT development
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/inferop TYPE INCLUDE COMPONENT development)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/inferop RENAME copyright COMPONENT runtime)

# The library looks for plug-ins in its own folder. They look for their vendor's libraries where the build found them.
get_property(plugins GLOBAL PROPERTY INFEROP_PLUGINS)
foreach(plugin ${plugins})
    set_property(TARGET ${plugin} APPEND PROPERTY INSTALL_RPATH $ORIGIN)
    set_property(TARGET ${plugin} PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS ${plugin} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT plugins)
endforeach()

if(INFEROP_TOOLS)
    inferop_relative_path(bin_to_lib ${CMAKE_INSTALL_BINDIR} ${CMAKE_INSTALL_LIBDIR})
    set_property(TARGET inferop_cli iop-generate APPEND PROPERTY INSTALL_RPATH $ORIGIN/${bin_to_lib})
    install(TARGETS inferop_cli iop-generate RUNTIME COMPONENT tools)
endif()

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/inferop)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/inferop-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT inferop NAMESPACE inferop:: FILE inferop-targets.cmake DESTINATION ${cmake_folder} COMPONENT development)
install(FILES cmake/inferop-config.cmake ${PROJECT_BINARY_DIR}/inferop-config-version.cmake
    DESTINATION ${cmake_folder} COMPONENT development)

function(inferop_install_pkg_config name libs private_libs)
    set(folder ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
    inferop_relative_path(to_include ${folder} ${CMAKE_INSTALL_INCLUDEDIR})
    configure_file(cmake/inferop.pc.in ${name}.pc @ONLY)
    install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${folder} COMPONENT development)
endfunction()

list(JOIN static_needs " " static_flags)
inferop_install_pkg_config(inferop-static "-l:libinferop.a ${static_flags}" "")
if(INFEROP_SHARED)
    inferop_install_pkg_config(inferop -linferop "${static_flags}")
else()
    inferop_install_pkg_config(inferop "-linferop ${static_flags}" "")
endif()

if(PROJECT_IS_TOP_LEVEL)
    include(cmake/Package.cmake)
endif()
