file(GLOB sources CONFIGURE_DEPENDS support/*.cpp core/*.cpp ops/*.cpp autograd/*.cpp backends/*.cpp nn/*.cpp io/*.cpp)
add_executable(spool_tests ${sources})
target_include_directories(spool_tests PRIVATE .)
target_link_libraries(spool_tests PRIVATE spool::spool GTest::gtest ZLIB::ZLIB)
target_compile_definitions(spool_tests PRIVATE SPOOL_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_options(spool_tests PRIVATE $<$<CONFIG:Release>:-O1>)  # builds in half the time
spool_add_warnings(spool_tests)

include(GoogleTest)
gtest_discover_tests(spool_tests NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 600)
