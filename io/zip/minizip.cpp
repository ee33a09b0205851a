#include <spool/io/zip/minizip.h>

namespace spool::detail {

extern "C" const Minizip* spool_minizip() {
  static constexpr Minizip kFunctions;
  return &kFunctions;
}

}  // namespace spool::detail
