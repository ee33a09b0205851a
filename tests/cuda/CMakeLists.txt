# The same tests, kernel sources and host code as on a GPU, linked against the emulator in place of the CUDA runtime.

# It has cuBLAS's name, so that the library's dlopen finds it loaded already.
add_library(spool_emulator SHARED emulator/grid.cpp emulator/runtime.cpp emulator/blas.cpp)
set_target_properties(spool_emulator PROPERTIES OUTPUT_NAME cublas SOVERSION ${CUDAToolkit_VERSION_MAJOR}
                                                LIBRARY_OUTPUT_DIRECTORY emulator)
target_include_directories(spool_emulator PUBLIC emulator ${spool_include_dir})
target_include_directories(spool_emulator SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_INCLUDE_DIRS}/cccl)
target_compile_options(spool_emulator INTERFACE -Wno-unknown-pragmas)
spool_add_warnings(spool_emulator)

add_library(spool_emulated_solver SHARED emulator/solver.cpp $<TARGET_OBJECTS:spool_factorisations>)
find_file(SPOOL_CUSOLVER_HEADER cusolver_common.h PATHS ${CUDAToolkit_INCLUDE_DIRS} REQUIRED)
file(STRINGS ${SPOOL_CUSOLVER_HEADER} solver_version REGEX "define CUSOLVER_VER_MAJOR")
string(REGEX MATCH "[0-9]+" solver_version "${solver_version}")
set_target_properties(spool_emulated_solver PROPERTIES OUTPUT_NAME cusolver SOVERSION ${solver_version}
                                                       LIBRARY_OUTPUT_DIRECTORY emulator)
target_link_libraries(spool_emulated_solver PRIVATE spool_emulator)
spool_add_warnings(spool_emulated_solver)

# These come before the library in the link, so its own kernels are never pulled in.
add_library(spool_emulated_kernels OBJECT ${spool_cuda_kernel_sources})
set_source_files_properties(${spool_cuda_kernel_sources} PROPERTIES LANGUAGE CXX)
target_link_libraries(spool_emulated_kernels PUBLIC spool_emulator)
target_compile_definitions(spool_emulated_kernels PRIVATE SPOOL_CUDA_LANES)
# A misaligned load stops a GPU, and so it stops the emulation.
target_compile_options(spool_emulated_kernels PRIVATE -O1 -ffp-contract=off -fwrapv -fno-strict-aliasing
                                                      -fsanitize=alignment -fsanitize-undefined-trap-on-error)
spool_add_warnings(spool_emulated_kernels)

set_source_files_properties(user_kernel_test.cu PROPERTIES LANGUAGE CXX)
add_executable(spool_emulated_tests emulator_test.cpp user_kernel_test.cu)
# The emulator must come before the real runtime, which the library brings.
target_link_libraries(spool_emulated_tests PRIVATE spool_emulated_solver spool_emulated_kernels spool_test_objects
                                                   spool_test_support)
target_link_options(spool_emulated_tests PRIVATE LINKER:--no-as-needed)
target_compile_options(spool_emulated_tests PRIVATE -O0)
spool_add_warnings(spool_emulated_tests)

# With no cache, each buffer has guards of its own. The tests of the runtime need the cache.
file(STRINGS kernel_tests.txt kernel_tests REGEX "^[^#]")
set(on_emulator TEST_PREFIX Emulated. EXTRA_ARGS --gpu-only NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
set(properties PROPERTIES LABELS cuda-emulated TIMEOUT 900)
gtest_discover_tests(spool_emulated_tests ${on_emulator} TEST_FILTER "${kernel_tests}"
                     ${properties} ENVIRONMENT SPOOL_CUDA_CACHE=off)
gtest_discover_tests(spool_emulated_tests ${on_emulator} TEST_FILTER "Gpu.*:Emulator*:Demo.*Gpu" ${properties})

function(spool_add_emulated_program name source)
  add_executable(emulated_${name} ${PROJECT_SOURCE_DIR}/${source})
  target_link_libraries(emulated_${name} PRIVATE spool_emulated_kernels spool::spool)
endfunction()

spool_add_emulated_program(gpu_bench bench/gpu/kernels.cpp)
add_test(NAME Emulated.Bench.EveryWorkloadRuns COMMAND emulated_gpu_bench 12 1)
set_tests_properties(Emulated.Bench.EveryWorkloadRuns ${properties})

if(SPOOL_BUILD_EXAMPLES)
  spool_add_emulated_program(fashion_mnist examples/fashion_mnist.cpp)
  target_compile_definitions(spool_emulated_tests PRIVATE SPOOL_DEMO="$<TARGET_FILE:emulated_fashion_mnist>"
                                                          SPOOL_AUTOENCODER="$<TARGET_FILE:stick_breaking>"
                                                          SPOOL_CONVOLUTIONAL="$<TARGET_FILE:convolutional>")
  target_sources(spool_emulated_tests PRIVATE ../examples/fashion_mnist_test.cpp)
  add_dependencies(spool_emulated_tests emulated_fashion_mnist)
endif()
