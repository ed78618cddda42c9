# libinferop, shared and static from one compilation, and the plug-ins that it loads.

# The core and the built-in backends: all but the kernels and the plug-in loader.
file(GLOB core_sources CONFIGURE_DEPENDS src/*.c src/ops/*.c src/rotary/*.c src/comm/*.c src/trace/*.c)
file(GLOB reference_sources CONFIGURE_DEPENDS backends/reference/*.c)
file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS backends/cpu/*.c)
list(REMOVE_ITEM core_sources ${PROJECT_SOURCE_DIR}/src/plugin.c)
add_library(inferop_core OBJECT ${core_sources} ${reference_sources} ${cpu_sources})
target_include_directories(inferop_core PRIVATE include src backends kernels)

set(core_libraries PkgConfig::CJSON Threads::Threads m)
if(INFEROP_HWLOC)
    pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET hwloc>=2.5)
    list(APPEND core_libraries PkgConfig::HWLOC)
endif()
target_link_libraries(inferop_core PRIVATE ${core_libraries})

# Only the files that use hwloc or OpenMP hear of them, so builds with and without share the rest in a compiler cache.
if(INFEROP_HWLOC)
    set_property(SOURCE src/topology.c src/comm/machine.c APPEND PROPERTY COMPILE_DEFINITIONS IOP_WITH_HWLOC)
endif()
if(INFEROP_OPENMP)
    find_package(OpenMP REQUIRED COMPONENTS C)
    list(APPEND core_libraries OpenMP::OpenMP_C)
    set_source_files_properties(src/topology.c backends/cpu/runner.c PROPERTIES
        COMPILE_FLAGS "${OpenMP_C_FLAGS}" INCLUDE_DIRECTORIES "${OpenMP_C_INCLUDE_DIRS}")
endif()
set_property(SOURCE ${reference_sources} APPEND PROPERTY COMPILE_OPTIONS ${INFEROP_HOT_CODE})

# inferop_add_library(TARGET SHARED|STATIC KERNEL_OBJECTS...)
function(inferop_add_library target kind)
    add_library(${target} ${kind} ${PROJECT_SOURCE_DIR}/src/plugin.c $<TARGET_OBJECTS:inferop_core> ${ARGN})
    target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    target_link_libraries(${target} PRIVATE ${core_libraries})
    set_target_properties(${target} PROPERTIES OUTPUT_NAME inferop)
    if(kind STREQUAL SHARED)
        target_compile_definitions(${target} PRIVATE IOP_WITH_PLUGINS)
        target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/generated)
        # libgomp crashes if it is unloaded while its threads live.
        target_link_options(${target} PRIVATE
            LINKER:-z,nodelete LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
        target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
        set_target_properties(${target} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
    endif()
endfunction()

if(INFEROP_SHARED)
    inferop_add_library(inferop SHARED $<TARGET_OBJECTS:inferop_kernels>)
    inferop_add_library(inferop_static STATIC $<TARGET_OBJECTS:inferop_kernels>)
else()
    inferop_add_library(inferop STATIC $<TARGET_OBJECTS:inferop_kernels>)
endif()
add_library(inferop::inferop ALIAS inferop)

# inferop_add_plugin(NAME SOURCES...) builds libinferop-NAME.so beside the library, as the target inferop-NAME.
function(inferop_add_plugin name)
    add_library(inferop-${name} MODULE ${ARGN})
    target_include_directories(inferop-${name} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/backends)
    set_property(GLOBAL APPEND PROPERTY INFEROP_PLUGINS inferop-${name})
endfunction()

# Says why a backend's plug-in is not built: now, and again when a program asks for it.
function(inferop_skip_plugin name reason)
    message(STATUS "inferop: not building the ${name} plug-in: ${reason}")
    set_property(TARGET inferop APPEND_STRING PROPERTY SKIPPED_PLUGINS "SKIPPED(\"${name}\", \"${reason}\")\n")
endfunction()
file(GENERATE OUTPUT generated/skipped_plugins.inc CONTENT "$<TARGET_PROPERTY:inferop,SKIPPED_PLUGINS>")

# Adds each folder that the patterns match and that has a CMakeLists.txt.
macro(inferop_add_folders)
    foreach(pattern ${ARGN})
        file(GLOB list_files CONFIGURE_DEPENDS ${pattern}/CMakeLists.txt)
        foreach(list_file ${list_files})
            get_filename_component(folder ${list_file} DIRECTORY)
            get_directory_property(added SUBDIRECTORIES)
            if(NOT folder IN_LIST added)
                add_subdirectory(${folder})
            endif()
        endforeach()
    endforeach()
endmacro()
