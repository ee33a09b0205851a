# One source, built against Spool and, where SPOOL_LIBTORCH names its prefix, against LibTorch.
set(SPOOL_LIBTORCH "" CACHE PATH "The prefix of a LibTorch to compare with")

add_executable(spool_bench workloads.cpp)
target_link_libraries(spool_bench PRIVATE spool::spool benchmark::benchmark)
spool_add_warnings(spool_bench)

add_executable(csv_bench csv.cpp)
target_link_libraries(csv_bench PRIVATE spool::spool benchmark::benchmark)
spool_add_warnings(csv_bench)

foreach(name IN ITEMS checkpoint_memory growth solver_errors sweep)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE spool::spool)
  spool_add_warnings(${name})
endforeach()

target_compile_options(sweep PRIVATE -O1)  # its time is all in the library

# bench/models/compare.py builds its peers.
add_executable(spool_models models/spool.cpp)
target_link_libraries(spool_models PRIVATE spool::spool)
spool_add_warnings(spool_models)

# And bench/odes/compare.py its own.
add_executable(spool_odes odes/spool.cpp)
target_link_libraries(spool_odes PRIVATE spool::spool)
spool_add_warnings(spool_odes)

add_executable(machine_limits limits.cpp)
target_link_libraries(machine_limits PRIVATE spool::spool Threads::Threads)
target_compile_options(machine_limits PRIVATE -Wno-psabi $<$<NOT:$<BOOL:${CMAKE_CROSSCOMPILING}>>:-march=native>)
spool_add_warnings(machine_limits)

if(SPOOL_MPI)
  add_executable(scaling scaling.cpp)
  target_link_libraries(scaling PRIVATE spool::distributed)
  spool_add_warnings(scaling)
endif()

function(spool_add_libtorch_program target source)
  add_executable(${target} EXCLUDE_FROM_ALL ${source})
  set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_compile_definitions(${target} PRIVATE SPOOL_BENCH_LIBTORCH)
  target_include_directories(${target} SYSTEM PRIVATE ${SPOOL_LIBTORCH}/include
                                                      ${SPOOL_LIBTORCH}/include/torch/csrc/api/include)
  target_link_directories(${target} PRIVATE ${SPOOL_LIBTORCH}/lib)
  target_link_libraries(${target} PRIVATE benchmark::benchmark -Wl,--no-as-needed torch torch_cpu c10)
endfunction()

if(SPOOL_LIBTORCH)
  spool_add_libtorch_program(libtorch_bench workloads.cpp)
  spool_add_libtorch_program(libtorch_sweep sweep.cpp)
endif()

if(SPOOL_BUILD_TESTS)
  add_test(NAME Bench.EveryWorkloadRuns COMMAND spool_bench --benchmark_min_time=0.0001)
  add_test(NAME Bench.ModelsAgreeAsGraphs COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/models/compare.py
                                                  $<TARGET_FILE:spool_models> "^(?!hessian_2000)" --rounds 1)
  add_test(NAME Bench.OdesReachEachAccuracy COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/odes/compare.py
                                                    $<TARGET_FILE:spool_odes> "lotka|robertson" --rounds 0)
endif()
