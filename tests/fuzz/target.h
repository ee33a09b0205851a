// A reader may give a result, or an Error that names the file. Anything else is a fault.
#pragma once

#include <spool/spool.h>

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

template <class Read>
void try_to(const std::string& path, const Read& read) {
  try {
    read(path);
  } catch (const spool::Error& error) {
    if (std::string_view(error.what()).find(path) == std::string_view::npos) throw;
  }
}

template <class Read>
int read_as_file(const uint8_t* bytes, size_t count, const Read& read) {
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, bytes, count, 0) != static_cast<ssize_t>(count)) std::abort();
  try_to("/proc/self/fd/" + std::to_string(file), read);
  return 0;
}
