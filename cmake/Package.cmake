# `cmake --install`, find_package(spool) and the CPack archive.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Installs those headers and all that they include. The rest are private.
function(spool_install_headers)
  set(waiting ${ARGN})
  while(waiting)
    list(POP_FRONT waiting header)
    list(APPEND done ${header})
    cmake_path(GET header PARENT_PATH folder)
    install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/spool/${folder})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
    file(STRINGS ${header} included REGEX "^#include <spool/")
    list(TRANSFORM included REPLACE "^#include <spool/([^>]*)>.*" "\\1")
    list(APPEND waiting ${included})
    list(REMOVE_ITEM waiting ${done})
  endwhile()
endfunction()

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/spool)
install(TARGETS spool EXPORT spoolTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT spoolTargets NAMESPACE spool:: DESTINATION ${config_dir})
spool_install_headers(spool.h autograd/gtest.h io/dlpack.h io/eigen.h)

if(SPOOL_MPI)
  install(TARGETS spool_distributed EXPORT spoolDistributedTargets)
  install(EXPORT spoolDistributedTargets NAMESPACE spool:: DESTINATION ${config_dir})
  spool_install_headers(distributed/distributed.h)
endif()

write_basic_package_version_file(spoolConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
configure_file(cmake/spoolConfig.cmake.in spoolConfig.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/spoolConfig.cmake ${PROJECT_BINARY_DIR}/spoolConfigVersion.cmake DESTINATION ${config_dir})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME spool-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  include(CPack)
endif()
