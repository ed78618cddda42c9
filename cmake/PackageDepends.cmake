# Run by cpack on the staged files. The .deb depends on what the library and the commands need. CPack's own search would
# add the libraries of every plug-in's vendor, although a plug-in that cannot load only leaves its backend missing.

if(NOT CPACK_GENERATOR STREQUAL DEB)
    return()
endif()

set(staged ${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX})
file(GLOB programs ${staged}/bin/*)
file(GLOB_RECURSE libraries ${staged}/libinferop.so.*.*)
if(NOT programs AND NOT libraries)
    return()
endif()

set(scratch ${CPACK_TOPLEVEL_DIRECTORY}/shlibdeps)
file(WRITE ${scratch}/debian/control "")
file(MAKE_DIRECTORY ${CPACK_TEMPORARY_DIRECTORY}/DEBIAN) # marks the root from which $ORIGIN is resolved
execute_process(COMMAND dpkg-shlibdeps -O --ignore-missing-info --warnings=0 -xinferop ${libraries} ${programs}
    WORKING_DIRECTORY ${scratch} OUTPUT_VARIABLE found ERROR_VARIABLE trouble OUTPUT_STRIP_TRAILING_WHITESPACE)
file(REMOVE_RECURSE ${CPACK_TEMPORARY_DIRECTORY}/DEBIAN)
if(NOT found MATCHES "shlibs:Depends=(.+)")
    message(FATAL_ERROR "dpkg-shlibdeps found no dependencies: ${trouble}")
endif()
set(CPACK_DEBIAN_PACKAGE_DEPENDS "${CMAKE_MATCH_1}")
