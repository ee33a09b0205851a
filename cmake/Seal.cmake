# The linker keeps one copy of each inline function. So code built for AVX2 would leak into the baseline and
# crash old CPUs, or the other way round and run slowly, and our Eigen or spdlog would mix with a user's.
# Sealing merges some objects into one, and makes every symbol local but a single entry point.
# It also dissolves the groups by which the linker finds the copies.

if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF" AND CMAKE_OBJCOPY AND CMAKE_LINKER)
  set(spool_can_seal ON)
else()
  set(spool_can_seal OFF)
endif()

# The tests that build the library again take from the main build what they do not mean to check.
set(SPOOL_SEALED_ALREADY "" CACHE STRING "Sealed objects to use in place of compiling them")
mark_as_advanced(SPOOL_SEALED_ALREADY)

# Further arguments are static libraries, which are sealed in with the objects.
function(spool_add_sealed library objects entry_point)
  set(ready ${SPOOL_SEALED_ALREADY})
  list(FILTER ready INCLUDE REGEX "/${objects}[.]o$")
  if(ready)
    set_property(TARGET ${objects} PROPERTY EXCLUDE_FROM_ALL ON)
    target_sources(${library} PRIVATE ${ready})
    return()
  endif()
  if(NOT spool_can_seal)
    target_sources(${library} PRIVATE $<TARGET_OBJECTS:${objects}>)
    return()
  endif()
  set_target_properties(${objects} PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF)
  target_compile_options(${objects} PRIVATE -fno-lto $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-gnu-unique>)
  set(sealed ${CMAKE_CURRENT_BINARY_DIR}/${objects}$<$<BOOL:${CMAKE_CONFIGURATION_TYPES}>:-$<CONFIG>>.o)
  add_custom_command(
    OUTPUT ${sealed}
    COMMAND ${CMAKE_LINKER} -r -o ${sealed} $<TARGET_OBJECTS:${objects}> ${ARGN}
    COMMAND ${CMAKE_OBJCOPY} --remove-section=.group --keep-global-symbol=${entry_point} ${sealed}
    DEPENDS ${objects} $<TARGET_OBJECTS:${objects}> ${ARGN}
    COMMENT "Sealing ${objects}"
    COMMAND_EXPAND_LISTS VERBATIM)
  target_sources(${library} PRIVATE ${sealed})
endfunction()
