# find_package(inferop) gives inferop::inferop, and beside a shared library also inferop::inferop_static.
include("${CMAKE_CURRENT_LIST_DIR}/inferop-targets.cmake")
