# What the comparison loads to run this library. scripts/compare builds it.
if(INFEROP_SHARED)
    add_library(inferop_side MODULE EXCLUDE_FROM_ALL sides/ours.c)
    target_link_libraries(inferop_side PRIVATE inferop_bench)
endif()
