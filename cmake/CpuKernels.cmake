# Builds backends/cpu/kernels/ once for each instruction set. backends/cpu/backend.cpp picks one at run time.

set(spool_cpu_sets baseline)
if(spool_can_seal AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
  list(APPEND spool_cpu_sets ${SPOOL_EXTRA_CPU_SETS})
endif()
set(spool_flags_baseline "")
set(spool_flags_avx2 -mavx2 -mfma -mf16c)  # every CPU with the first two has the third
set(spool_flags_avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma)

file(GLOB kernel_sources CONFIGURE_DEPENDS backends/cpu/kernels/*.cpp)
# GCC 12 takes the undefined operands in its own AVX-512 intrinsics, which Eigen calls, for mistakes.
set_property(SOURCE backends/cpu/kernels/matmul.cpp PROPERTY COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
foreach(set IN LISTS spool_cpu_sets)
  if(NOT DEFINED spool_flags_${set})
    message(FATAL_ERROR "SPOOL_EXTRA_CPU_SETS names '${set}'; the choices are avx2 and avx512")
  endif()
  set(objects spool_kernels_${set})
  add_library(${objects} OBJECT ${kernel_sources})
  spool_configure_library(${objects})
  target_link_libraries(${objects} PRIVATE Eigen3::Eigen)
  # Integers wrap, as in PyTorch, and buffers of bytes are read as numbers.
  target_compile_options(${objects} PRIVATE ${spool_flags_${set}} -fwrapv -fno-strict-aliasing -fno-trapping-math)
  # How vectors are passed may differ between the sets, as none calls another.
  target_compile_options(${objects} PRIVATE -Wno-psabi)
  target_compile_definitions(${objects} PRIVATE SPOOL_KERNELS_ENTRY=${objects} EIGEN_DONT_PARALLELIZE EIGEN_MPL2_ONLY)
  spool_add_sealed(spool ${objects} ${objects})
  string(TOUPPER ${set} name)
  set_property(SOURCE backends/cpu/backend.cpp APPEND PROPERTY COMPILE_DEFINITIONS SPOOL_WITH_${name})
endforeach()
