# libinferop: the core, the built-in backends and the CPU kernels.

if(INFEROP_SHARED)
    add_library(inferop SHARED)
    target_compile_definitions(inferop PRIVATE IOP_WITH_PLUGINS)
    # libgomp crashes if it is unloaded while its threads live.
    target_link_options(inferop PRIVATE LINKER:-z,nodelete LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)
    target_link_libraries(inferop PRIVATE ${CMAKE_DL_LIBS})
    set_target_properties(inferop PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
else()
    add_library(inferop STATIC)
endif()
add_library(inferop::inferop ALIAS inferop)

file(GLOB library_sources CONFIGURE_DEPENDS
    src/*.c src/ops/*.c src/rotary/*.c backends/reference/*.c backends/cpu/*.c backends/cpu/attention/*.c
    backends/cpu/quantised/*.c backends/cpu/mla/*.c)
target_sources(inferop PRIVATE ${library_sources})
target_include_directories(inferop PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE src backends)
target_link_libraries(inferop PRIVATE PkgConfig::CJSON Threads::Threads m)

# An object library, so that the kernel tests can call what the shared library hides.
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.c kernels/generic/*.c)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    file(GLOB avx2_sources CONFIGURE_DEPENDS kernels/avx2/*.c)
    set_source_files_properties(${avx2_sources} PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
    enable_language(ASM)
    file(GLOB avx2_tiles CONFIGURE_DEPENDS kernels/avx2/*.S)
    list(APPEND kernel_sources ${avx2_sources} ${avx2_tiles})
endif()
add_library(inferop_kernels OBJECT ${kernel_sources})
target_include_directories(inferop_kernels PUBLIC kernels backends include)
target_sources(inferop PRIVATE $<TARGET_OBJECTS:inferop_kernels>)
target_include_directories(inferop PRIVATE kernels)

if(INFEROP_OPENMP)
    find_package(OpenMP REQUIRED COMPONENTS C)
    target_link_libraries(inferop PRIVATE OpenMP::OpenMP_C)
endif()
if(INFEROP_HWLOC)
    pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET hwloc>=2.5)
    target_link_libraries(inferop PRIVATE PkgConfig::HWLOC)
    target_compile_definitions(inferop PRIVATE IOP_WITH_HWLOC)
endif()
