#include <spool/backends/cuda/library.h>
#include <spool/backends/cuda/solver.h>
#include <spool/backends/cuda/work.h>
#include <spool/backends/stacked.h>
#include <spool/core/error.h>

#include <cusolverDn.h>

#include <climits>

namespace spool::detail::gpu {
namespace {

struct Library : SharedLibrary {
  Library() : SharedLibrary("linalg", concat("libcusolver.so.", CUSOLVER_VER_MAJOR)) {}

  SPOOL_FIND(create, cusolverDnCreate);
  SPOOL_FIND(set_stream, cusolverDnSetStream);
  SPOOL_FIND(potrf_room, cusolverDnDpotrf_bufferSize);
  SPOOL_FIND(potrf, cusolverDnDpotrf);
  SPOOL_FIND(getrf_room, cusolverDnDgetrf_bufferSize);
  SPOOL_FIND(getrf, cusolverDnDgetrf);
  SPOOL_FIND(getrs, cusolverDnDgetrs);
  SPOOL_FIND(syevd_room, cusolverDnDsyevd_bufferSize);
  SPOOL_FIND(syevd, cusolverDnDsyevd);
  SPOOL_FIND(geqrf_room, cusolverDnDgeqrf_bufferSize);
  SPOOL_FIND(geqrf, cusolverDnDgeqrf);
  SPOOL_FIND(orgqr_room, cusolverDnDorgqr_bufferSize);
  SPOOL_FIND(orgqr, cusolverDnDorgqr);
  SPOOL_FIND(gesvd_room, cusolverDnDgesvd_bufferSize);
  SPOOL_FIND(gesvd, cusolverDnDgesvd);
};

const Library& library() {
  static const Library loaded;
  return loaded;
}

/// One kernel's calls. They are on one stream, so they can share their working memory.
struct Session {
  const Library& api = library();
  Work work;
  std::lock_guard<std::mutex> lock{work.queue().mutex};
  cusolverDnHandle_t& handle = work.queue().solver;
  int m, n;
  int room = 0;
  double* memory = nullptr;
  int* unread_info = work.scratch<int>(1);

  explicit Session(const KernelCall& call)
      : work(call), m(static_cast<int>(Stacked{call, 0}.rows())), n(static_cast<int>(Stacked{call, 0}.columns())) {
    if (call.outputs[0]->strides[0] > INT_MAX)
      fail(call.op, "a matrix of ", call.outputs[0]->strides[0], " elements is past cuSOLVER's 32-bit sizes");
    if (handle != nullptr) return;
    cusolverDnHandle_t made = nullptr;
    expect(api.create(&made));
    expect(api.set_stream(made, work.queue().stream));
    handle = made;
  }

  void expect(cusolverStatus_t status) const {
    if (status != CUSOLVER_STATUS_SUCCESS) fail(work.op(), "cuSOLVER failed with status ", static_cast<int>(status));
  }

  /// Calls `ask(handle, arguments..., &room)` the first time.
  template <class Ask, class... Arguments>
  void reserve(Ask* ask, Arguments... arguments) {
    if (memory != nullptr) return;
    expect(ask(handle, arguments..., &room));
    memory = work.scratch<double>(std::max(room, 1));
  }
};

template <class Routine>
void add(KernelTable& table, KernelId id, Routine /*routine*/) {
  table.add_exactly(id, kFloat64, [](const KernelCall& call) {
    Session session(call);
    for (int64_t member = 0; member < call.outputs[0]->sizes[0]; ++member)
      session.expect(Routine()(session, Stacked{call, member}));
  });
}

constexpr cublasFillMode_t kLower = CUBLAS_FILL_MODE_LOWER;

}  // namespace

void add_solver_kernels(KernelTable& table) {
  add(table, KernelId::kCholesky, [](Session& c, Stacked s) {
    c.reserve(c.api.potrf_room, kLower, c.n, s.out(0), c.n);
    return c.api.potrf(c.handle, kLower, c.n, s.out(0), c.n, c.memory, c.room, s.info());
  });
  add(table, KernelId::kLu, [](Session& c, Stacked s) {
    c.reserve(c.api.getrf_room, c.n, c.n, s.out(0), c.n);
    return c.api.getrf(c.handle, c.n, c.n, s.out(0), c.n, c.memory, s.out<int32_t>(1), c.unread_info);
  });
  add(table, KernelId::kLuSolve, [](Session& c, Stacked s) {
    return c.api.getrs(c.handle, CUBLAS_OP_N, c.m, c.n, s.in(0), c.m, s.in<int32_t>(1), s.out(0), c.m, c.unread_info);
  });
  add(table, KernelId::kEigh, [](Session& c, Stacked s) {
    c.reserve(c.api.syevd_room, CUSOLVER_EIG_MODE_VECTOR, kLower, c.n, s.out(0), c.n, s.out(1));
    return c.api.syevd(c.handle, CUSOLVER_EIG_MODE_VECTOR, kLower, c.n, s.out(0), c.n, s.out(1), c.memory, c.room,
                       s.info());
  });
  add(table, KernelId::kQr, [](Session& c, Stacked s) {
    c.reserve(c.api.geqrf_room, c.m, c.n, s.out(0), c.m);
    return c.api.geqrf(c.handle, c.m, c.n, s.out(0), c.m, s.out(1), c.memory, c.room, c.unread_info);
  });
  add(table, KernelId::kFormQ, [](Session& c, Stacked s) {
    c.reserve(c.api.orgqr_room, c.m, c.n, c.n, s.out(0), c.m, s.in(0));
    return c.api.orgqr(c.handle, c.m, c.n, c.n, s.out(0), c.m, s.in(0), c.memory, c.room, c.unread_info);
  });
  add(table, KernelId::kSvd, [](Session& c, Stacked s) {
    c.reserve(c.api.gesvd_room, c.m, c.n);
    return c.api.gesvd(c.handle, 'S', 'S', c.m, c.n, s.out(0), c.m, s.out(1), s.out(2), c.m, s.out(3), c.n, c.memory,
                       c.room, nullptr, s.info());
  });
}

}  // namespace spool::detail::gpu
