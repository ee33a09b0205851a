function(spool_configure_tests target)
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${target} PUBLIC spool::spool GTest::gtest ZLIB::ZLIB PRIVATE Eigen3::Eigen)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O0>)  # the time goes in the library, or in compiling
  set_property(TARGET ${target} PROPERTY POSITION_INDEPENDENT_CODE OFF)  # so that programs can share the header
  spool_add_warnings(${target})
  set_property(TARGET ${target} PROPERTY UNITY_BUILD ON)
  spool_join_by_folder(${target})
  if(target STREQUAL spool_test_support)
    target_precompile_headers(${target} PRIVATE support/check.h)
  else()
    target_precompile_headers(${target} REUSE_FROM spool_test_support)
  endif()
endfunction()

add_library(spool_test_support OBJECT support/check.cpp support/files.cpp support/ulps.cpp)
spool_configure_tests(spool_test_support)

set(SPOOL_ONLY_TESTS "" CACHE STRING "Patterns of the test sources to build, in place of all")
set(patterns core/*.cpp ops/*.cpp autograd/*.cpp backends/*.cpp nn/*.cpp io/*.cpp data/*.cpp solvers/*.cpp robustness/*.cpp cuda/*_test.cpp)
if(SPOOL_ONLY_TESTS)
  set(patterns ${SPOOL_ONLY_TESTS})
endif()
file(GLOB sources CONFIGURE_DEPENDS ${patterns})
set(emulator_only "/cuda/(emulator_[a-z_]*|[a-z_]*_launches_)test[.]")
list(FILTER sources EXCLUDE REGEX ${emulator_only})  # cuda/CMakeLists.txt builds these
add_library(spool_test_objects OBJECT ${sources})
spool_configure_tests(spool_test_objects)
target_compile_definitions(spool_test_objects PRIVATE SPOOL_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")

# These few spend their time in their own reference formulas.
set(references ops/elementwise_records.cpp ops/special_records.cpp ops/structural_records.cpp ops/model_records.cpp
               ops/composed_records.cpp ops/op_record.cpp ops/op_table_test.cpp backends/cpu_test.cpp)
set_source_files_properties(${references} PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)

add_executable(spool_tests)
spool_configure_tests(spool_tests)
target_link_libraries(spool_tests PRIVATE spool_test_objects spool_test_support)

# One test of ctest's for each suite, since starting a process takes longer than most of the tests do.
file(GENERATE OUTPUT suites.cmake CONTENT "set(program [[$<TARGET_FILE:spool_tests>]])
set(launcher [[${CMAKE_CROSSCOMPILING_EMULATOR}]])
include([[${CMAKE_CURRENT_SOURCE_DIR}/support/Suites.cmake]])")
set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${CMAKE_CURRENT_BINARY_DIR}/suites.cmake)

if(SPOOL_ONLY_TESTS)
  return()
endif()

include(docs/Snippets.cmake)
spool_add_snippets(spool_tests)

if(CMAKE_CROSSCOMPILING)
  return()
endif()

# scripts/fuzz links these. Here they are only kept compiling.
file(GLOB fuzz_targets CONFIGURE_DEPENDS fuzz/*.cpp)
add_library(spool_fuzz_objects OBJECT ${fuzz_targets})
target_link_libraries(spool_fuzz_objects PRIVATE spool::spool)
spool_add_warnings(spool_fuzz_objects)
set_property(TARGET spool_fuzz_objects PROPERTY UNITY_BUILD OFF)  # each has the same entry point

add_executable(spool_files clients/files.cpp)
target_link_libraries(spool_files PRIVATE spool::spool)
spool_add_warnings(spool_files)
set(SPOOL_CLIENTS_PYTHON "" CACHE FILEPATH "A Python that has NumPy, safetensors and TensorBoard")
if(SPOOL_CLIENTS_PYTHON)
  add_test(NAME Clients.ReadAndWriteSpoolsFiles
           COMMAND ${SPOOL_CLIENTS_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/clients/clients_test.py $<TARGET_FILE:spool_files>)
endif()

if(TARGET gpt2)
  target_sources(spool_tests PRIVATE examples/gpt2_test.cpp)
  target_compile_definitions(spool_tests PRIVATE SPOOL_GPT2="$<TARGET_FILE:gpt2>")
  add_dependencies(spool_tests gpt2)
endif()

if(SPOOL_BUILD_EXAMPLES)
  target_sources(spool_tests PRIVATE examples/fashion_mnist_test.cpp)
  target_compile_definitions(spool_tests PRIVATE SPOOL_DEMO="$<TARGET_FILE:fashion_mnist>"
                                                 SPOOL_AUTOENCODER="$<TARGET_FILE:stick_breaking>"
                                                 SPOOL_CONVOLUTIONAL="$<TARGET_FILE:convolutional>"
                                                 SPOOL_DIFFUSION="$<TARGET_FILE:diffusion>"
                                                 SPOOL_PRIVATE_SGD="$<TARGET_FILE:private_sgd>")
  add_dependencies(spool_tests fashion_mnist stick_breaking convolutional private_sgd diffusion)

  add_test(NAME Examples.count_regression COMMAND count_regression)
  add_test(NAME Examples.eight_schools COMMAND eight_schools)
  add_test(NAME Examples.custom_op COMMAND custom_op)
  add_test(NAME Examples.mixed_model COMMAND mixed_model)
  add_test(NAME Examples.ode_fit COMMAND ode_fit)
  add_test(NAME Examples.physics COMMAND physics)
  add_test(NAME Examples.volume_rendering COMMAND volume_rendering)
  set_tests_properties(Examples.physics PROPERTIES PASS_REGULAR_EXPRESSION "exact motion 0\\.00")
  set_tests_properties(Examples.volume_rendering PROPERTIES PASS_REGULAR_EXPRESSION "unseen view has [34][0-9]\\.")
endif()

# The tests above use the best instruction set that the CPU has. These go through the others.
function(spool_test_instruction_set name set)
  add_test(NAME InstructionSet.${name} COMMAND ${CMAKE_COMMAND} -E env SPOOL_TEST_EXPECTED_CPU=${set} ${ARGN} --gtest_brief=1)
  set_tests_properties(InstructionSet.${name} PROPERTIES LABELS instruction-sets TIMEOUT 900
                                                         SKIP_REGULAR_EXPRESSION "is not among the instruction sets")
endfunction()
set(lesser_sets ${spool_cpu_sets})
list(POP_BACK lesser_sets)
foreach(set IN LISTS lesser_sets)
  spool_test_instruction_set(${set} ${set} SPOOL_CPU=${set} $<TARGET_FILE:spool_tests>
                             --gtest_filter=-Demo*:Gpt2*:Docs*:Gradcheck*:*PlantedFault*:*Misuse*:Size*)
endforeach()

# Sanitizers run neither under qemu nor on the emulator's fibers, and do not link into a user's plain program.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  return()
endif()

# For the tests that build the library again. One of its sealed objects is nearly all spdlog's code.
set(quick_build -G ${CMAKE_GENERATOR} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
                -DCMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER} -DCMAKE_UNITY_BUILD=ON)
if(spool_can_seal)
  list(APPEND quick_build -DSPOOL_SEALED_ALREADY=${PROJECT_BINARY_DIR}/spool_log_sink.o)
endif()

foreach(sanitizer IN ITEMS address thread)
  add_test(NAME Sanitized.${sanitizer}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/robustness/sanitize ${sanitizer} ${CMAKE_CURRENT_BINARY_DIR} ${quick_build})
  set_tests_properties(Sanitized.${sanitizer} PROPERTIES LABELS sanitizers TIMEOUT 2400 COST 1000)
endforeach()

if(SPOOL_CUDA)
  add_subdirectory(cuda)
endif()

if(SPOOL_MPI)
  add_subdirectory(distributed)
endif()

find_program(SPOOL_QEMU qemu-x86_64)
if(SPOOL_QEMU AND "avx2" IN_LIST spool_cpu_sets)
  spool_test_instruction_set(Nehalem baseline ${SPOOL_QEMU} -cpu Nehalem $<TARGET_FILE:spool_tests>
                             --gtest_filter=InstructionSet.*:*HasNoNan*:*ScalesTo*:Kernels.*:Range.*:Random.*:Threads.Whole*)
endif()

if(SPOOL_INSTALL)
  foreach(way IN ITEMS install archive fetch)
    add_test(NAME Package.${way}
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/check ${way} ${PROJECT_BINARY_DIR} ${quick_build})
    set_tests_properties(Package.${way} PROPERTIES LABELS package RESOURCE_LOCK install_manifest TIMEOUT 1800)
  endforeach()
endif()
