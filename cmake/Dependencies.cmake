# Dependencies come from the system, or else from a pinned release. Eigen, spdlog and nlohmann-json are used as
# headers, and minizip is sealed inside, so an installed Spool needs only zlib and threads.

include(FetchContent)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)

# Fetches a release for its headers, without running its CMakeLists.txt.
function(spool_fetch_headers name repository tag)
  FetchContent_Declare(${name} GIT_REPOSITORY ${repository} GIT_TAG ${tag} GIT_SHALLOW ON SOURCE_SUBDIR headers-only)
  FetchContent_MakeAvailable(${name})
  set(${name}_SOURCE_DIR ${${name}_SOURCE_DIR} PARENT_SCOPE)
endfunction()

if(NOT TARGET Eigen3::Eigen)
  find_package(Eigen3 3.4 QUIET NO_MODULE)
endif()
if(NOT TARGET Eigen3::Eigen)
  spool_fetch_headers(eigen https://gitlab.com/libeigen/eigen.git 3.4.0)
  add_library(Eigen3::Eigen INTERFACE IMPORTED)
  target_include_directories(Eigen3::Eigen INTERFACE ${eigen_SOURCE_DIR})
endif()

add_library(spool_spdlog_headers INTERFACE IMPORTED)
target_compile_definitions(spool_spdlog_headers INTERFACE FMT_HEADER_ONLY=1)
if(NOT TARGET spdlog::spdlog_header_only)
  find_package(spdlog 1.9 QUIET)
endif()
if(TARGET spdlog::spdlog_header_only)
  target_link_libraries(spool_spdlog_headers INTERFACE spdlog::spdlog_header_only)
else()
  spool_fetch_headers(spdlog https://github.com/gabime/spdlog.git v1.14.1)
  target_include_directories(spool_spdlog_headers INTERFACE ${spdlog_SOURCE_DIR}/include)
endif()

# From 3.11 on its namespace has the version in it, so it cannot clash with a user's copy.
if(NOT TARGET nlohmann_json::nlohmann_json)
  find_package(nlohmann_json 3.11 QUIET)
endif()
add_library(spool_json_headers INTERFACE IMPORTED)
if(TARGET nlohmann_json::nlohmann_json)
  target_link_libraries(spool_json_headers INTERFACE nlohmann_json::nlohmann_json)
else()
  spool_fetch_headers(json https://github.com/nlohmann/json.git v3.11.3)
  target_include_directories(spool_json_headers INTERFACE ${json_SOURCE_DIR}/include)
endif()

# The system's minizip serves if it has a static library to seal. Else its three sources come from zlib's release.
find_path(SPOOL_MINIZIP_INCLUDE_DIR minizip/ioapi.h)
find_library(SPOOL_MINIZIP_LIBRARY libminizip.a)
if(spool_can_seal AND SPOOL_MINIZIP_INCLUDE_DIR AND SPOOL_MINIZIP_LIBRARY)
  set(spool_minizip_include_dir ${SPOOL_MINIZIP_INCLUDE_DIR})
  set(spool_minizip_archive ${SPOOL_MINIZIP_LIBRARY})
else()
  spool_fetch_headers(spool_zlib https://github.com/madler/zlib.git v1.3.1)
  set(spool_minizip_include_dir ${spool_zlib_SOURCE_DIR}/contrib)
  set(spool_minizip_sources ioapi.c unzip.c zip.c)
  list(TRANSFORM spool_minizip_sources PREPEND ${spool_zlib_SOURCE_DIR}/contrib/minizip/)
  enable_language(C)
  set_source_files_properties(${spool_minizip_sources} PROPERTIES COMPILE_OPTIONS -w COMPILE_DEFINITIONS NOCRYPT)
endif()

if(SPOOL_BUILD_TESTS)
  set(INSTALL_GTEST OFF)
  FetchContent_Declare(googletest GIT_REPOSITORY https://github.com/google/googletest.git GIT_TAG v1.14.0
                       GIT_SHALLOW ON SYSTEM FIND_PACKAGE_ARGS NAMES GTest)
  FetchContent_MakeAvailable(googletest)
endif()

if(SPOOL_BUILD_BENCHMARKS)
  set(BENCHMARK_ENABLE_TESTING OFF)
  set(BENCHMARK_ENABLE_INSTALL OFF)
  FetchContent_Declare(benchmark GIT_REPOSITORY https://github.com/google/benchmark.git GIT_TAG v1.8.3
                       GIT_SHALLOW ON SYSTEM FIND_PACKAGE_ARGS)
  FetchContent_MakeAvailable(benchmark)
endif()
