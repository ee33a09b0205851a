#include <spool/backends/cpu/backend.h>
#include <spool/backends/cpu/factorisations.h>
#include <spool/backends/cpu/thread_pool.h>
#include <spool/backends/stacked.h>

namespace spool::detail::cpu {
namespace {

template <class Routine>
void add(KernelTable& table, KernelId id, Routine /*routine*/) {
  table.add_exactly(id, kFloat64, [](const KernelCall& call) {
    const Shape& sizes = call.outputs[0]->sizes;
    parallel_for(Partition(sizes[0], std::min(sizes[1] * sizes[2], kWorkPerPiece) * sizes[2] + 256),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t member = begin; member < end; ++member)
                     Routine()(*spool_factorisations(), Stacked{call, member});
                 });
  });
}

}  // namespace

void add_solver_kernels(KernelTable& table) {
  using F = const Factorisations&;
  add(table, KernelId::kCholesky, [](F f, Stacked s) { *s.info() = f.cholesky(s.rows(), s.out(0)); });
  add(table, KernelId::kLu, [](F f, Stacked s) { f.lu(s.rows(), s.out(0), s.out<int32_t>(1)); });
  add(table, KernelId::kLuSolve,
      [](F f, Stacked s) { f.lu_solve(s.rows(), s.columns(), s.out(0), s.in(0), s.in<int32_t>(1)); });
  add(table, KernelId::kEigh, [](F f, Stacked s) { *s.info() = f.eigh(s.rows(), s.out(0), s.out(1)); });
  add(table, KernelId::kQr, [](F f, Stacked s) { f.qr(s.rows(), s.columns(), s.out(0), s.out(1)); });
  add(table, KernelId::kFormQ, [](F f, Stacked s) { f.form_q(s.rows(), s.columns(), s.out(0), s.in(0)); });
  add(table, KernelId::kSvd,
      [](F f, Stacked s) { *s.info() = f.svd(s.rows(), s.columns(), s.out(0), s.out(1), s.out(2), s.out(3)); });
}

}  // namespace spool::detail::cpu
