# It needs no Google Benchmark, so that scripts/gpu-check has less to carry.
add_executable(gpu_bench kernels.cpp)
target_link_libraries(gpu_bench PRIVATE spool::spool)
spool_add_warnings(gpu_bench)
