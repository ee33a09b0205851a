# Fails unless the text of the file EXCERPT occurs in the file SOURCE, however it is indented.
foreach(name IN ITEMS EXCERPT SOURCE)
  file(READ ${${name}} text)
  string(REGEX REPLACE "[ \n]+" "" squeezed_${name} "${text}")
endforeach()
string(FIND "${squeezed_SOURCE}" "${squeezed_EXCERPT}" position)
if(position EQUAL -1)
  message(FATAL_ERROR "the manual quotes ${SOURCE}, which does not have the text in ${EXCERPT}")
endif()
