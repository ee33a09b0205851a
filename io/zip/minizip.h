// minizip is sealed inside Spool (cmake/Seal.cmake), so that a program needs no copy of its own and cannot clash with
// this one. These pointers are the only way in.
#pragma once

#include <minizip/unzip.h>
#include <minizip/zip.h>

namespace spool::detail {

struct Minizip {
  decltype(&fill_fopen64_filefunc) use_stdio = fill_fopen64_filefunc;
  decltype(&unzOpen2_64) open_reader = unzOpen2_64;
  decltype(&unzGoToNextFile) next_member = unzGoToNextFile;
  decltype(&unzGetCurrentFileInfo64) describe_member = unzGetCurrentFileInfo64;
  decltype(&unzGetOffset64) place_of_member = unzGetOffset64;
  decltype(&unzClose) close_reader = unzClose;

  decltype(&zipOpen2_64) open_writer = zipOpen2_64;
  decltype(&zipOpenNewFileInZip4_64) start_writing = zipOpenNewFileInZip4_64;
  decltype(&zipWriteInFileInZip) write = zipWriteInFileInZip;
  decltype(&zipCloseFileInZip) end_writing = zipCloseFileInZip;
  decltype(&zipClose) close_writer = zipClose;
};

extern "C" const Minizip* spool_minizip();

}  // namespace spool::detail
