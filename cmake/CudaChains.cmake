# Builds backends/cuda/chain/, with the PTX of its links.cu as a string in the library.

add_library(spool_chain_links OBJECT backends/cuda/chain/links.cu)
# PTX for the oldest architecture is good for every later one.
set_target_properties(spool_chain_links PROPERTIES CUDA_PTX_COMPILATION ON CUDA_ARCHITECTURES 75-virtual)
spool_use_cuda_20(spool_chain_links)
foreach(property IN ITEMS INCLUDE_DIRECTORIES COMPILE_DEFINITIONS COMPILE_OPTIONS)
  get_target_property(value spool_cuda_kernels ${property})
  set_property(TARGET spool_chain_links PROPERTY ${property} "${value}")
endforeach()

find_program(SPOOL_BIN2C bin2c HINTS ${CUDAToolkit_BIN_DIR} REQUIRED)
set(links_text ${PROJECT_BINARY_DIR}/chain_links_ptx.cpp)
add_custom_command(OUTPUT ${links_text} DEPENDS spool_chain_links $<TARGET_OBJECTS:spool_chain_links>
                   COMMAND ${SPOOL_BIN2C} --name spool_chain_links_ptx --padd 0 $<TARGET_OBJECTS:spool_chain_links> > ${links_text})

file(GLOB chain_sources CONFIGURE_DEPENDS backends/cuda/chain/*.cpp)
target_sources(spool PRIVATE ${chain_sources} ${links_text})
