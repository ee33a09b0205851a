# Open MPI refuses root, and more ranks than cores, unless it is told otherwise.
set(mpi_settings OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
                 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_hwloc_base_binding_policy=none)

function(spool_add_job name)
  add_test(NAME Distributed.${name} COMMAND ${ARGN})
  set_tests_properties(Distributed.${name} PROPERTIES LABELS distributed TIMEOUT 600 PROCESSORS 2
                                                      ENVIRONMENT "${mpi_settings}" SKIP_RETURN_CODE 77)
endfunction()

add_library(spool_rank_objects OBJECT world_test.cpp data_parallel_test.cpp)
spool_configure_tests(spool_rank_objects)
add_executable(spool_rank_tests)
target_link_libraries(spool_rank_tests PRIVATE spool_rank_objects spool_test_support spool::distributed)

set(quick --gtest_brief=1 --gtest_filter=-Large*)
spool_add_job(WithNoLauncher spool_rank_tests ${quick})
foreach(ranks IN ITEMS 1 2 3 4)
  spool_add_job(On${ranks}Ranks ${MPIEXEC_EXECUTABLE} -n ${ranks} $<TARGET_FILE:spool_rank_tests> ${quick})
endforeach()
spool_add_job(LargeTensors ${MPIEXEC_EXECUTABLE} -n 2 $<TARGET_FILE:spool_rank_tests> --gtest_filter=Large*)
set_tests_properties(Distributed.LargeTensors PROPERTIES SKIP_REGULAR_EXPRESSION "too little memory")
spool_add_job(OnTwoHosts ${CMAKE_CURRENT_SOURCE_DIR}/two-hosts $<TARGET_FILE:spool_rank_tests> --gtest_brief=1
              --gtest_filter=-Large*:*OfAHost)

add_executable(spool_scenarios scenarios.cpp)
target_link_libraries(spool_scenarios PRIVATE spool::distributed MPI::MPI_CXX)
spool_add_warnings(spool_scenarios)

add_executable(spool_job_tests jobs_test.cpp)
spool_configure_tests(spool_job_tests)
target_link_libraries(spool_job_tests PRIVATE spool_test_support)
set_property(SOURCE jobs_test.cpp PROPERTY COMPILE_DEFINITIONS SPOOL_MPIRUN="${MPIEXEC_EXECUTABLE}"
             SPOOL_SCENARIOS="$<TARGET_FILE:spool_scenarios>")
if(SPOOL_BUILD_EXAMPLES)
  set_property(SOURCE jobs_test.cpp APPEND PROPERTY COMPILE_DEFINITIONS SPOOL_EXAMPLE="$<TARGET_FILE:data_parallel>")
  add_dependencies(spool_job_tests data_parallel)
endif()
add_dependencies(spool_job_tests spool_scenarios)
spool_add_job(WholeJobs spool_job_tests)

# The same tests on emulated GPUs, with a stand-in that has NCCL's name.
if(TARGET spool_emulator AND SPOOL_NCCL_INCLUDE_DIR)
  add_library(spool_emulated_nccl SHARED ../cuda/emulator/nccl.cpp)
  set_target_properties(spool_emulated_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2 LIBRARY_OUTPUT_DIRECTORY emulator)
  target_include_directories(spool_emulated_nccl SYSTEM PRIVATE ${SPOOL_NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(spool_emulated_nccl PRIVATE $<LINK_ONLY:spool_emulator> MPI::MPI_CXX)
  spool_add_warnings(spool_emulated_nccl)

  add_executable(spool_emulated_rank_tests)
  target_link_libraries(spool_emulated_rank_tests PRIVATE spool_emulated_nccl spool_emulator
                                                          spool_rank_objects spool_test_support spool::distributed)
  target_link_options(spool_emulated_rank_tests PRIVATE LINKER:--no-as-needed)
  spool_add_job(OnEmulatedGpus ${MPIEXEC_EXECUTABLE} -n 2 $<TARGET_FILE:spool_emulated_rank_tests> --gpu-only ${quick})
endif()
