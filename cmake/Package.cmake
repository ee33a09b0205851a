# `cmake --install`, find_package(spool) and the CPack archive.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/spool)
install(TARGETS spool EXPORT spoolTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT spoolTargets NAMESPACE spool:: DESTINATION ${config_dir})
install(DIRECTORY core ops autograd nn io DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/spool FILES_MATCHING PATTERN "*.h")
install(FILES spool.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/spool)

if(SPOOL_MPI)
  install(TARGETS spool_distributed EXPORT spoolDistributedTargets)
  install(EXPORT spoolDistributedTargets NAMESPACE spool:: DESTINATION ${config_dir})
  install(FILES distributed/distributed.h distributed/data_parallel.h distributed/sampler.h distributed/world.h
          DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/spool/distributed)
endif()

write_basic_package_version_file(spoolConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
configure_file(cmake/spoolConfig.cmake.in spoolConfig.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/spoolConfig.cmake ${PROJECT_BINARY_DIR}/spoolConfigVersion.cmake DESTINATION ${config_dir})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME spool-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  include(CPack)
endif()
