# Fails unless LIBRARY exports exactly the functions that the headers in HEADERS declare.

execute_process(COMMAND ${NM} --dynamic --defined-only ${LIBRARY} OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [B-Zb-z] [^@\n]+" exported "${listing}") # type A is the version's own name
list(TRANSFORM exported REPLACE "^ . " "")

file(GLOB headers ${HEADERS}/*.h)
set(declared "")
foreach(header ${headers})
    file(READ ${header} text)
    string(REGEX MATCHALL "\nIOP_API [^(;]*\\(" found "${text}")
    list(TRANSFORM found REPLACE ".*[ *]([a-z0-9_]+)\\($" "\\1")
    list(APPEND declared ${found})
endforeach()

set(extra ${exported})
list(REMOVE_ITEM extra ${declared})
set(missing ${declared})
list(REMOVE_ITEM missing ${exported})
set(foreign ${exported})
list(FILTER foreign EXCLUDE REGEX "^iop_")
if(extra OR missing OR foreign OR NOT declared)
    message(FATAL_ERROR "exported but not declared: ${extra}\ndeclared but not exported: ${missing}\nnot iop_*: ${foreign}")
endif()
