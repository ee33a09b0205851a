# The same tests and the same library as on a GPU, linked against the emulator in place of the CUDA runtime.

file(GLOB interpreter_sources CONFIGURE_DEPENDS ptx/*.cpp)
add_library(spool_ptx_interpreter OBJECT ${interpreter_sources})
target_include_directories(spool_ptx_interpreter SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_options(spool_ptx_interpreter PRIVATE -O2 -ftree-vectorize -ffp-contract=off -fno-math-errno
                                                     -fno-semantic-interposition)
spool_add_warnings(spool_ptx_interpreter)
# Its loops over 32 lanes gain much from AVX2 and FMA.
include(CheckCXXSourceRuns)
check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"x86-64-v3\"); }" SPOOL_HOST_IS_X86_64_V3)
target_compile_options(spool_ptx_interpreter PRIVATE $<$<BOOL:${SPOOL_HOST_IS_X86_64_V3}>:-march=x86-64-v3>)

# It has cuBLAS's name, so that the library's dlopen finds it loaded already. The stand-ins with other names follow.
file(GLOB emulator_sources CONFIGURE_DEPENDS emulator/*.cpp)
list(FILTER emulator_sources EXCLUDE REGEX "/(solver|nccl)[.]cpp$")
add_library(spool_emulator SHARED ${emulator_sources} $<TARGET_OBJECTS:spool_ptx_interpreter>)
set_target_properties(spool_emulator PROPERTIES OUTPUT_NAME cublas SOVERSION ${CUDAToolkit_VERSION_MAJOR}
                                                LIBRARY_OUTPUT_DIRECTORY emulator)
target_include_directories(spool_emulator PUBLIC emulator ${spool_include_dir})
target_include_directories(spool_emulator SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(spool_emulator PRIVATE ${CMAKE_DL_LIBS})
target_link_options(spool_emulator INTERFACE LINKER:--no-as-needed)  # a program may call it only through Spool
spool_add_warnings(spool_emulator)
string(REGEX MATCHALL "[0-9]+" capabilities "90,${spool_cuda_architectures}")
list(POP_BACK capabilities capability)  # its GPUs are the last that the build has code for
set_property(SOURCE emulator/runtime.cpp PROPERTY COMPILE_DEFINITIONS SPOOL_EMULATED_CAPABILITY=${capability})

# It finds the CPU's kernels in the program that links it.
add_library(spool_emulated_solver SHARED emulator/solver.cpp)
find_file(SPOOL_CUSOLVER_HEADER cusolver_common.h PATHS ${CUDAToolkit_INCLUDE_DIRS} REQUIRED)
file(STRINGS ${SPOOL_CUSOLVER_HEADER} solver_version REGEX "define CUSOLVER_VER_MAJOR")
string(REGEX MATCH "[0-9]+" solver_version "${solver_version}")
set_target_properties(spool_emulated_solver PROPERTIES OUTPUT_NAME cusolver SOVERSION ${solver_version}
                                                       LIBRARY_OUTPUT_DIRECTORY emulator)
target_link_libraries(spool_emulated_solver PRIVATE spool_emulator)
spool_add_warnings(spool_emulated_solver)

# Tests with kernels of their own.
function(spool_add_kernel_tests target)
  add_library(${target} OBJECT ${ARGN})
  spool_use_cuda_20(${target})
  target_include_directories(${target} PRIVATE .. ${spool_include_dir})
  target_include_directories(${target} SYSTEM PRIVATE $<TARGET_PROPERTY:GTest::gtest,INTERFACE_INCLUDE_DIRECTORIES>)
  target_compile_options(${target} PRIVATE -Xcompiler=-O0)
endfunction()
file(GLOB kernel_test_sources CONFIGURE_DEPENDS *_test.cu)
list(FILTER kernel_test_sources EXCLUDE REGEX ${emulator_only})
spool_add_kernel_tests(spool_kernel_tests ${kernel_test_sources})
spool_add_kernel_tests(spool_faulty_kernel_tests emulator_faults_test.cu)
target_sources(spool_tests PRIVATE $<TARGET_OBJECTS:spool_kernel_tests>)

file(GLOB emulator_test_sources CONFIGURE_DEPENDS *_test.cpp)
list(FILTER emulator_test_sources INCLUDE REGEX ${emulator_only})
add_executable(spool_emulated_tests ${emulator_test_sources} $<TARGET_OBJECTS:spool_kernel_tests>
                                    $<TARGET_OBJECTS:spool_faulty_kernel_tests>)
# The emulator must come before the real runtime, which the library brings.
target_link_libraries(spool_emulated_tests PRIVATE spool_emulated_solver spool_emulator
                                                   spool_test_objects spool_test_support)
target_compile_options(spool_emulated_tests PRIVATE -O0)
spool_add_warnings(spool_emulated_tests)
set_property(TARGET spool_emulated_tests PROPERTY UNITY_BUILD ON)
spool_join_by_folder(spool_emulated_tests)

# The tests run in shards, since a process reads and decodes each kernel once. All note their launches in one file.
set(launch_log ${CMAKE_CURRENT_BINARY_DIR}/launched_kernels.txt)
set(logging SPOOL_EMULATOR_LAUNCH_LOG=${launch_log})
set(properties PROPERTIES LABELS cuda-ptx TIMEOUT 900)
add_test(NAME Emulated.ClearTheLaunchLog COMMAND ${CMAKE_COMMAND} -E rm -f ${launch_log})
set_tests_properties(Emulated.ClearTheLaunchLog ${properties} FIXTURES_SETUP empty_launch_log)

function(spool_add_shards name count filter)
  foreach(number RANGE 1 ${count})
    math(EXPR index "${number} - 1")
    add_test(NAME Emulated.${name}.${number} COMMAND spool_emulated_tests --gpu-only --gtest_brief=1 --gtest_filter=${filter})
    set_tests_properties(Emulated.${name}.${number} ${properties} FIXTURES_REQUIRED empty_launch_log FIXTURES_SETUP launches
                         ENVIRONMENT "GTEST_TOTAL_SHARDS=${count};GTEST_SHARD_INDEX=${index};${logging};${ARGN}")
  endforeach()
endfunction()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS kernel_tests.txt)
file(STRINGS kernel_tests.txt kernel_tests REGEX "^[^#]")
# With no cache, each buffer has bounds of its own. The tests of the runtime need the cache.
spool_add_shards(Kernels 4 "${kernel_tests}:*OfFiniteDifferencesToSecondOrder*" SPOOL_CUDA_CACHE=off)
spool_add_shards(ScansInDoubles 1 "GpuKernels.Scans*:Cumprod.*" SPOOL_CUDA_DOUBLES=fast)
spool_add_shards(Backend 2 "Gpu*.*:Emulator*:*Launches*.*:Demo.*Gpu-GpuKernels.*")

add_test(NAME Emulated.EveryKernelWasLaunched COMMAND spool_emulated_tests --gtest_filter=AfterAllShards.*)
set_tests_properties(Emulated.EveryKernelWasLaunched ${properties} FIXTURES_REQUIRED launches ENVIRONMENT ${logging})

function(spool_add_emulated_program name source)
  add_executable(emulated_${name} ${PROJECT_SOURCE_DIR}/${source})
  target_link_libraries(emulated_${name} PRIVATE spool_emulated_solver spool_emulator spool::spool)
endfunction()

spool_add_emulated_program(gpu_bench bench/gpu/kernels.cpp)
add_test(NAME Emulated.Bench.EveryWorkloadRuns COMMAND emulated_gpu_bench 12 1)
set_tests_properties(Emulated.Bench.EveryWorkloadRuns ${properties})

find_program(SPOOL_PYTHON python3)
if(SPOOL_PYTHON)
  add_test(NAME Emulated.TheFiveKernelsHaveNoSpillsOrDoubles
           COMMAND ${SPOOL_PYTHON} ${PROJECT_SOURCE_DIR}/scripts/kernel_resources.py $<TARGET_FILE:emulated_gpu_bench>
                   --ptxas ${CUDAToolkit_BIN_DIR}/ptxas)
  set_tests_properties(Emulated.TheFiveKernelsHaveNoSpillsOrDoubles ${properties})
endif()

if(SPOOL_BUILD_EXAMPLES)
  spool_add_emulated_program(fashion_mnist examples/fashion_mnist.cpp)
  target_compile_definitions(spool_emulated_tests PRIVATE SPOOL_DEMO="$<TARGET_FILE:emulated_fashion_mnist>"
                                                          SPOOL_AUTOENCODER="$<TARGET_FILE:stick_breaking>"
                                                          SPOOL_CONVOLUTIONAL="$<TARGET_FILE:convolutional>"
                                                          SPOOL_DIFFUSION="$<TARGET_FILE:diffusion>"
                                                          SPOOL_PRIVATE_SGD="$<TARGET_FILE:private_sgd>")
  target_sources(spool_emulated_tests PRIVATE ../examples/fashion_mnist_test.cpp)
  add_dependencies(spool_emulated_tests emulated_fashion_mnist)
endif()
