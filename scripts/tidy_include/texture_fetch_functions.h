// Clang includes this header of older CUDA toolkits. Spool has no textures, so it may be empty.
