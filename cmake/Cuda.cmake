# Builds backends/cuda/ where there is an nvcc that knows C++20.

if(NOT DEFINED SPOOL_CUDA AND NOT CMAKE_CROSSCOMPILING)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    find_package(CUDAToolkit 12 QUIET)
  endif()
endif()
if(NOT DEFINED SPOOL_CUDA)
  option(SPOOL_CUDA "Build the CUDA backend" ${CUDAToolkit_FOUND})
endif()
if(NOT SPOOL_CUDA)
  target_sources(spool PRIVATE backends/no_cuda.cpp)
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES "75-real;80-real;90" CACHE STRING "Code for Turing to Hopper, and PTX for later GPUs")
endif()
enable_language(CUDA)
find_package(CUDAToolkit 12 REQUIRED)

function(spool_use_cuda_20 target)
  if(CMAKE_VERSION VERSION_LESS 3.25.2)  # which is the first to know nvcc's C++20
    set_property(TARGET ${target} PROPERTY CUDA_STANDARD)
    target_compile_options(${target} PRIVATE -std=c++20)
  else()
    set_property(TARGET ${target} PROPERTY CUDA_STANDARD 20)
  endif()
endfunction()

file(GLOB spool_cuda_kernel_sources CONFIGURE_DEPENDS backends/cuda/kernels/*.cu)
add_library(spool_cuda_kernels OBJECT ${spool_cuda_kernel_sources})
target_include_directories(spool_cuda_kernels PRIVATE ${spool_include_dir})
target_compile_definitions(spool_cuda_kernels PRIVATE SPOOL_CUDA_LANES)
spool_use_cuda_20(spool_cuda_kernels)
# Never add --expt-relaxed-constexpr: with it nvcc 13 drops a std::complex product in silence. A call to a host
# function is dropped too, with only a warning, so that is always an error.
target_compile_options(spool_cuda_kernels PRIVATE --fmad=false --Werror=cross-execution-space-call
                       --diag-error=20011,20013,20014,20015 -Xcompiler=-Wall,-Wextra,-ffp-contract=off
                       $<$<BOOL:${SPOOL_WARNINGS_AS_ERRORS}>:--Werror=all-warnings> $<$<CONFIG:>:-O3 -DNDEBUG>)

file(GLOB host_sources CONFIGURE_DEPENDS backends/cuda/*.cpp)
target_sources(spool PRIVATE ${host_sources} $<TARGET_OBJECTS:spool_cuda_kernels>)
include(cmake/CudaChains.cmake)
set_property(SOURCE backends/cuda/library.cpp PROPERTY COMPILE_DEFINITIONS SPOOL_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
# The runtime holds each GPU against this list.
string(REPLACE native "${CMAKE_CUDA_ARCHITECTURES_NATIVE}" spool_cuda_architectures "${CMAKE_CUDA_ARCHITECTURES}")
string(REPLACE ";" "," spool_cuda_architectures "${spool_cuda_architectures}")
set_property(SOURCE backends/cuda/runtime.cpp PROPERTY COMPILE_DEFINITIONS SPOOL_CUDA_ARCHITECTURES="${spool_cuda_architectures}")
# Static, and without libcuda, so that a program starts where there is no driver.
target_link_libraries(spool PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
