set(rank_sources job.c traffic.c disagreements.c)
add_library(test_ranks STATIC ${rank_sources})
target_link_libraries(test_ranks PUBLIC test_support)

inferop_add_test(sums SOURCES test_sums.c LIBRARIES test_support inferop_kernels LABELS unit comm)
inferop_add_test(collectives SOURCES test_collectives.c LIBRARIES test_ranks LABELS unit comm)
inferop_add_test(placement SOURCES test_placement.c LIBRARIES test_ranks LABELS unit comm)
foreach(name arguments failures meeting)
    inferop_add_test(comm_${name} SOURCES test_${name}.c LIBRARIES test_ranks LABELS unit comm)
endforeach()

# Only the communicator and its generic kernel are instrumented. The static library supplies the rest.
include(CheckCSourceCompiles)
set(CMAKE_REQUIRED_FLAGS -fsanitize=thread)
set(CMAKE_REQUIRED_QUIET ON)
check_c_source_compiles("int main(void) { return 0; }" INFEROP_HAS_THREAD_SANITIZER)
find_program(SETARCH setarch)
if(INFEROP_HAS_THREAD_SANITIZER AND TARGET inferop_static AND SETARCH AND NOT CMAKE_CROSSCOMPILING)
    set(root ${PROJECT_SOURCE_DIR})
    file(GLOB comm_sources CONFIGURE_DEPENDS ${root}/src/comm/*.c)
    add_executable(test_comm_races test_races.c ${rank_sources} ../support/suite.c ../support/expect.c
        ../support/guarded.c ${comm_sources} ${root}/kernels/generic/convert.c)
    set_target_properties(test_comm_races PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
    target_include_directories(test_comm_races PRIVATE .. ${root}/src ${root}/backends ${root}/kernels)
    target_compile_options(test_comm_races PRIVATE -fsanitize=thread -O1 -g -fno-builtin)
    target_link_options(test_comm_races PRIVATE -fsanitize=thread LINKER:--wrap=mmap,--wrap=munmap)
    target_link_libraries(test_comm_races PRIVATE inferop_static PkgConfig::CMOCKA)
    # Older sanitizers crash on the address randomisation of newer kernels.
    add_test(NAME comm_races COMMAND ${SETARCH} -R $<TARGET_FILE:test_comm_races>)
    set_tests_properties(comm_races PROPERTIES TIMEOUT 600 LABELS "unit;comm"
        SKIP_REGULAR_EXPRESSION "failed to set personality")
endif()

find_package(Python3 3.10 COMPONENTS Interpreter)
if(NOT Python3_FOUND OR CMAKE_CROSSCOMPILING)
    return()
endif()

# They use the helpers and the pretend device of tests/tools and tests/serving.
get_directory_property(environment DIRECTORY ../tools DEFINITION environment)
list(APPEND environment PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/tools:${PROJECT_SOURCE_DIR}/tests/serving)

function(add_ranks_test name)
    add_test(NAME ${name} COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py ${ARGN})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}" LABELS comm TIMEOUT 1800)
endfunction()

if(TARGET inferop-mpi)
    find_package(MPI QUIET COMPONENTS C)
    list(APPEND environment INFEROP_MPIRUN=${MPIEXEC_EXECUTABLE})
    add_executable(mpi_ranks mpi_ranks.c)
    set_target_properties(mpi_ranks PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
    target_link_libraries(mpi_ranks PRIVATE test_ranks MPI::MPI_C)
    add_dependencies(mpi_ranks inferop-mpi)
    add_ranks_test(mpi $<TARGET_FILE:mpi_ranks>)
endif()
add_ranks_test(ranks)
add_ranks_test(launch)
add_ranks_test(estimate)
