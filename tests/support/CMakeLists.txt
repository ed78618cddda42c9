file(GLOB support_sources CONFIGURE_DEPENDS *.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/backends)
target_link_libraries(test_support PUBLIC inferop PkgConfig::CMOCKA Threads::Threads m)
