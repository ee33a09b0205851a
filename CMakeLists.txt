cmake_minimum_required(VERSION 3.25)
project(spool VERSION 0.1.0 DESCRIPTION "A small, fast autodiff library" LANGUAGES CXX)

option(SPOOL_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(SPOOL_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(SPOOL_BUILD_BENCHMARKS "Build the benchmarks" OFF)
option(SPOOL_INSTALL "Add the rules for installing and packing" ${PROJECT_IS_TOP_LEVEL})
option(SPOOL_WARNINGS_AS_ERRORS "Stop at a compiler warning" OFF)
set(SPOOL_EXTRA_CPU_SETS "avx2;avx512" CACHE STRING "Instruction sets to build on x86-64, beside the baseline")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(cmake/Seal.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Unity.cmake)

# Headers lie beside their sources, and are included as <spool/folder/file.h>.
set(spool_include_dir ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${spool_include_dir}/spool)
foreach(name IN ITEMS core ops autograd backends nn optim distributions solvers io data distributed spool.h)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${name} ${spool_include_dir}/spool/${name} SYMBOLIC)
endforeach()

function(spool_add_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow $<$<BOOL:${SPOOL_WARNINGS_AS_ERRORS}>:-Werror>)
endfunction()

function(spool_configure_library target)
  spool_add_warnings(${target})
  spool_join_by_folder(${target})
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${spool_include_dir}>)
  # Results must not depend on the flags of a project that builds Spool as a part of itself, and
  # one that names no build type should still get a fast library.
  target_compile_options(${target} PRIVATE -fno-fast-math -ffp-contract=off -fno-math-errno -fno-semantic-interposition
                                           $<$<CONFIG:>:-O3 -DNDEBUG>)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS core/*.cpp ops/*/*.cpp autograd/*/*.cpp nn/*.cpp optim/*.cpp distributions/*.cpp
     solvers/*.cpp
     io/*.cpp io/*/*.cpp data/*.cpp backends/backend.cpp backends/cpu/*.cpp)
list(FILTER sources EXCLUDE REGEX "/(log_sink|minizip).cpp$")
add_library(spool STATIC ${sources})
add_library(spool::spool ALIAS spool)
spool_configure_library(spool)
target_compile_features(spool PUBLIC cxx_std_20)
target_precompile_headers(spool PRIVATE <spool/core/op.h>)
target_link_libraries(spool PRIVATE Threads::Threads ZLIB::ZLIB)
target_include_directories(spool SYSTEM PRIVATE
                           $<BUILD_INTERFACE:$<TARGET_PROPERTY:spool_json_headers,INTERFACE_INCLUDE_DIRECTORIES>>)

add_library(spool_log_sink OBJECT core/log_sink.cpp)
spool_configure_library(spool_log_sink)
target_link_libraries(spool_log_sink PRIVATE spool_spdlog_headers)
target_compile_options(spool_log_sink PRIVATE -Os)
spool_add_sealed(spool spool_log_sink spool_write_log)

# A program that does not use npz files links none of it.
add_library(spool_minizip OBJECT io/zip/minizip.cpp ${spool_minizip_sources})
spool_configure_library(spool_minizip)
target_link_libraries(spool_minizip PRIVATE ZLIB::ZLIB)
set_property(TARGET spool_minizip PROPERTY UNITY_BUILD OFF)
target_include_directories(spool_minizip SYSTEM PRIVATE ${spool_minizip_include_dir})
target_include_directories(spool SYSTEM PRIVATE ${spool_minizip_include_dir})
spool_add_sealed(spool spool_minizip spool_minizip ${spool_minizip_archive})

include(cmake/CpuKernels.cmake)
include(cmake/Cuda.cmake)
include(cmake/Distributed.cmake)

if(SPOOL_INSTALL)
  include(cmake/Package.cmake)
endif()
if(SPOOL_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(SPOOL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(SPOOL_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
if(SPOOL_CUDA AND (SPOOL_BUILD_BENCHMARKS OR SPOOL_BUILD_TESTS))
  add_subdirectory(bench/gpu)
endif()
