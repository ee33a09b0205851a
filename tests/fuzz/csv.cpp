#include "target.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t count) {
  const std::array<spool::io::CsvOptions, 4> choices{
      {{}, {.delimiter = ' '}, {.decimal = ','}, {.header = true, .skip_lines = 1}}};
  return read_as_file(bytes, count, [&](const std::string& path) {
    const spool::io::Table table = spool::io::load_csv(path, choices[count % 8 < 4 ? count % 8 : 0]);
    if (std::ssize(table.text(std::ssize(table.names()) - 1)) != table.rows()) std::abort();
    try_to(path, [&](const std::string& /*path*/) { table.column("A"); });
    if (table.matrix().size(0) != table.rows()) std::abort();
  });
}
