# Writes the first fenced C block of the file MARKDOWN to OUTPUT.
file(READ ${MARKDOWN} text)
if(NOT text MATCHES "```c\r?\n([^`]*)```")
    message(FATAL_ERROR "${MARKDOWN} has no ```c block")
endif()
file(WRITE ${OUTPUT} "${CMAKE_MATCH_1}")
