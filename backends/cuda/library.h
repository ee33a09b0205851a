// NVIDIA's libraries are loaded on first use: linking them would slow the start of every program and swell its memory.
#pragma once

#include <string>

namespace spool::detail::gpu {

class SharedLibrary {
 protected:
  /// An error names `op`.
  SharedLibrary(const char* op, std::string file);

  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(symbol(name));
  }

 private:
  void* symbol(const char* name) const;

  const char* op_;
  std::string file_;
  void* handle_;
};

/// In a class that derives from it: a member for the function of that name.
#define SPOOL_FIND(member, name) decltype(name)* const member = find<decltype(name)>(#name)

}  // namespace spool::detail::gpu
