// Spool's side of clients_test.py.
#include <spool/spool.h>

#include <iostream>

using namespace spool;

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.at(0) == "npy") {
    io::save_npy(words.at(2), io::load_npy(words.at(1)));
  } else if (words[0] == "npz") {
    io::save_npz(words.at(2), io::load_npz(words.at(1)));
  } else if (words[0] == "npz-compressed") {
    io::save_npz_compressed(words.at(2), io::load_npz(words.at(1)));
  } else if (words[0] == "npz-x") {
    io::save_npz(words.at(2), io::load_npz(words.at(1), {.names = {"x"}}));
  } else if (words[0] == "safetensors") {
    io::Metadata metadata;
    const StateDict tensors = io::load_safetensors(words.at(1), &metadata);
    io::save_safetensors(words.at(2), tensors, metadata);
  } else if (words[0] == "csv") {
    io::save_npy(words.at(2), io::load_csv(words.at(1)).matrix());
  } else {
    const io::SummaryWriter killed(words.at(1));
    for (int step = 0; step < 300; ++step) killed.add_scalar("loss/é", 1.0 / (step + 1), step);
    const io::SummaryWriter resumed(words[1], 200);
    resumed.add_scalar("loss/é", tensor({-2.5}), 200);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
