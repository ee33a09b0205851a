add_executable(fashion_mnist fashion_mnist.cpp)
target_link_libraries(fashion_mnist PRIVATE spool::spool)
spool_add_warnings(fashion_mnist)
