foreach(name IN ITEMS convolutional count_regression custom_op eight_schools fashion_mnist physics private_sgd
                      stick_breaking volume_rendering)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE spool::spool)
  spool_add_warnings(${name})
endforeach()
target_link_libraries(stick_breaking PRIVATE ZLIB::ZLIB)
target_link_libraries(volume_rendering PRIVATE ZLIB::ZLIB)

if(SPOOL_MPI)
  add_executable(data_parallel data_parallel.cpp)
  target_link_libraries(data_parallel PRIVATE spool::distributed)
  spool_add_warnings(data_parallel)
endif()

# GPT-2's tokenizer cuts text by a regular expression over Unicode classes.
find_library(SPOOL_PCRE2 pcre2-8)
find_path(SPOOL_PCRE2_INCLUDE_DIR pcre2.h)
if(SPOOL_PCRE2 AND SPOOL_PCRE2_INCLUDE_DIR)
  add_executable(gpt2 gpt2/main.cpp gpt2/tokenizer.cpp)
  target_include_directories(gpt2 SYSTEM PRIVATE ${SPOOL_PCRE2_INCLUDE_DIR})
  target_link_libraries(gpt2 PRIVATE spool::spool spool_json_headers ${SPOOL_PCRE2})
  spool_add_warnings(gpt2)
endif()
