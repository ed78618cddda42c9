# The backend that openblas and onednn share; library.h says what each adds.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(inferop_products OBJECT EXCLUDE_FROM_ALL ${sources})
target_include_directories(inferop_products PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/backends)
target_link_libraries(inferop_products PUBLIC Threads::Threads m)
target_compile_options(inferop_products PRIVATE ${INFEROP_HOT_CODE})
