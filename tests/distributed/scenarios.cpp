// Jobs that go wrong, or that start MPI themselves, for jobs_test.cpp to launch. Usage: scenarios NAME [CHECKPOINT]
#include <spool/distributed/distributed.h>
#include <spool/spool.h>

#include <mpi.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <set>

using namespace spool;

namespace {

/// Two worlds side by side, which outlive MPI_Finalize.
void share_mpi() {
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
  const distributed::World world({.communicator = MPI_Comm_c2f(half)});
  const Tensor weight = ones({}).requires_grad_();
  distributed::DataParallel(world, {weight}).backward(weight * rank, 1);
  auto drawn = rand({}).item<double>();
  std::array<double, 4> draws{};
  MPI_Allgather(&drawn, 1, MPI_DOUBLE, draws.data(), 1, MPI_DOUBLE, MPI_COMM_WORLD);
  auto total = weight.grad().item<double>();
  MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  MPI_Finalize();
  if (rank != 0) return;
  std::cout << std::set(draws.begin(), draws.end()).size() << " streams, size " << world.size() << ", total " << total
            << '\n';
  try {
    world.barrier();
  } catch (const Error& error) {
    std::cout << error.what() << '\n';
  }
}

/// Rank 1 goes wrong in step 3.
void train(const std::string& fault, const std::string& path) {
  try {
    if (fault == "recover") distributed::World().load_checkpoint(path, {});
  } catch (const Error&) {
    if (distributed::World().is_root()) std::atexit([] { sleep(4); });  // past the wait of a rank that has thrown
  }
  const distributed::World world;
  if (fault == "all-throw") throw Error("a planted error");
  const nn::Linear layer(4, 2);
  const distributed::DataParallel parallel(world, layer);
  const Tensor scale = ones({}).requires_grad_();
  for (int step = 1; step <= 5; ++step) {
    const auto is_due = [&](const char* name) { return fault == name && step == 3 && world.rank() == 1; };
    if (is_due("throw")) throw Error("a planted error");
    if (is_due("return")) return;
    if (is_due("exit")) std::exit(0);
    if (is_due("kill")) std::raise(SIGKILL);
    if (is_due("stop")) std::raise(SIGSTOP);
    const Tensor output = layer(randn({3, 4}));
    if (is_due("throw-in-backward")) output.register_hook([](const Tensor& /*g*/) { throw Error("a planted error"); });
    if (is_due("stop-in-backward")) output.register_hook([](const Tensor& /*g*/) { std::raise(SIGSTOP); });
    if (is_due("rescue")) output.register_hook([](const Tensor& /*g*/) { throw Error("a planted error"); });
    const Tensor loss = sum(fault == "stranger" ? output * scale : output);
    try {
      fault == "forget" ? loss.backward() : parallel.backward(loss, 3);
    } catch (const Error&) {
      if (fault != "rescue") throw;
    }
    world.save_checkpoint(path, {{"model", layer}}, step);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  argc > 2 ? train(argv[1], argv[2]) : share_mpi();
} catch (const std::exception& error) {
  std::cerr << "caught " + std::string(error.what()) + '\n';
  return 1;
}
