# `cpack` makes a tarball and, where dpkg's tools are installed, a .deb. Each holds every component.

set(CPACK_GENERATOR TGZ)
find_program(INFEROP_DPKG_SHLIBDEPS dpkg-shlibdeps)
mark_as_advanced(INFEROP_DPKG_SHLIBDEPS)
if(INFEROP_DPKG_SHLIBDEPS)
    list(APPEND CPACK_GENERATOR DEB)
endif()

set(CPACK_PACKAGE_VENDOR inferop)
set(CPACK_PACKAGE_CONTACT "The inferop project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "LLM inference operators behind one C API")
set(CPACK_PACKAGE_DESCRIPTION "The libraries, their headers and plug-ins, and the commands inferop and iop-generate.")
set(CPACK_PACKAGE_FILE_NAME inferop-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES "^${PROJECT_SOURCE_DIR}/(build[^/]*|\\.git)/")

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/PackageDepends.cmake)
if(INFEROP_SHARED)
    set(control ${PROJECT_BINARY_DIR}/deb)
    file(CONFIGURE OUTPUT ${control}/triggers CONTENT "activate-noawait ldconfig\n")
    file(CONFIGURE OUTPUT ${control}/shlibs
        CONTENT "libinferop @PROJECT_VERSION_MAJOR@ inferop (>= @PROJECT_VERSION@)\n")
    set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${control}/triggers ${control}/shlibs)
endif()

include(CPack)
