# A user's project, which tests/package/check builds outside the checkout.
cmake_minimum_required(VERSION 3.25)
project(user LANGUAGES CXX)

if(SPOOL_URL)
  include(FetchContent)
  FetchContent_Declare(spool GIT_REPOSITORY ${SPOOL_URL} GIT_TAG main)
  FetchContent_MakeAvailable(spool)
else()
  find_package(spool 0.1 REQUIRED COMPONENTS ${COMPONENTS})
endif()

add_executable(user user.cpp)
target_link_libraries(user PRIVATE spool::spool)

# The static library must also link into a shared one.
add_library(plugin SHARED user.cpp)
target_link_libraries(plugin PRIVATE spool::spool)

if(COMPONENTS)
  add_executable(ranks ranks.cpp)
  target_link_libraries(ranks PRIVATE spool::distributed)
endif()
