# ctest reads this. It adds a test for each GoogleTest suite of `program`.

execute_process(COMMAND ${launcher} ${program} --gtest_list_tests OUTPUT_VARIABLE listing RESULT_VARIABLE status)
if(NOT status EQUAL 0)
  add_test(spool_tests_NOT_BUILT ${program})
endif()
string(REGEX MATCHALL "\n[^ \n]+[.]" suites "\n${listing}")
foreach(suite IN LISTS suites)
  string(REGEX REPLACE "[\n.]" "" suite "${suite}")
  add_test(${suite} ${launcher} ${program} --gtest_brief=1 --gtest_filter=${suite}.*)
  set_tests_properties(${suite} PROPERTIES TIMEOUT 900)
endforeach()
