#include <spool/backends/cuda/kernels/stacks.h>
#include <spool/backends/cuda/library.h>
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
  SPOOL_FIND(potrf_batched, cusolverDnDpotrfBatched);

  // Of cuBLAS, which cuSOLVER links to.
  SPOOL_FIND(getrf_batched, cublasDgetrfBatched);
  SPOOL_FIND(getrs_batched, cublasDgetrsBatched);
};

const Library& library() {
  static const Library loaded;
  return loaded;
}

/// The batched routines spread the matrices, and the right-hand sides, over axes of a grid that can be no longer.
constexpr int64_t kMostInBatch = 65535;

/// One kernel's calls. They are on one stream, so they can share their working memory.
struct Session {
  const Library& api = library();
  const KernelCall& call;
  Work work;
  std::lock_guard<std::mutex> lock{work.queue().mutex};
  cusolverDnHandle_t& handle = work.queue().solver;
  int64_t members;
  int m, n;
  int room = 0;
  double* memory = nullptr;
  int* unread_info = work.scratch<int>(1);  // for routines that can only find a bad argument, as their status does

  explicit Session(const KernelCall& kernel_call)
      : call(kernel_call),
        work(call),
        members(call.outputs[0]->sizes[0]),
        m(static_cast<int>(Stacked{call, 0}.rows())),
        n(static_cast<int>(Stacked{call, 0}.columns())) {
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

  void expect(cublasStatus_t status) const {
    if (status != CUBLAS_STATUS_SUCCESS) fail(work.op(), "cuBLAS failed with status ", static_cast<int>(status));
  }

  cublasHandle_t blas() const {
    start_blas(work.queue());
    return work.queue().blas;
  }

  /// Calls `ask(handle, arguments..., &room)` the first time.
  template <class Ask, class... Arguments>
  void reserve(Ask* ask, Arguments... arguments) {
    if (memory != nullptr) return;
    expect(ask(handle, arguments..., &room));
    memory = work.scratch<double>(std::max(room, 1));
  }

  /// The batched routines give each matrix a small part of the GPU, so a few large matrices are better taken in turn.
  bool suits_batches() const { return members > 1 && m <= std::min<int64_t>(16 * members, 512) && n <= kMostInBatch; }

  template <class Routine>
  void for_each_member(const Routine& routine) const {
    for (int64_t member = 0; member < members; ++member) expect(routine(Stacked{call, member}));
  }

  /// Calls `routine(first member, count)`.
  template <class Routine>
  void for_each_batch(const Routine& routine) const {
    for (int64_t first = 0; first < members; first += kMostInBatch)
      expect(routine(Stacked{call, first}, static_cast<int>(std::min(kMostInBatch, members - first))));
  }
};

constexpr cublasFillMode_t kLower = CUBLAS_FILL_MODE_LOWER;

void cholesky(const KernelCall& call) {
  Session c(call);
  if (c.suits_batches()) {
    double** const matrices = member_pointers(c.work, *call.outputs[0]);
    return c.for_each_batch([&](Stacked s, int count) {
      return c.api.potrf_batched(c.handle, kLower, c.n, matrices + s.member, c.n, s.info(), count);
    });
  }
  c.for_each_member([&](Stacked s) {
    c.reserve(c.api.potrf_room, kLower, c.n, s.out(0), c.n);
    return c.api.potrf(c.handle, kLower, c.n, s.out(0), c.n, c.memory, c.room, s.info());
  });
}

void lu(const KernelCall& call) {
  Session c(call);
  const int* const had_nonfinite = hide_nonfinite(c.work, *call.outputs[0]);
  int* const info = c.work.scratch<int>(c.members);
  if (c.suits_batches()) {
    double** const matrices = member_pointers(c.work, *call.outputs[0]);
    c.for_each_batch([&](Stacked s, int count) {
      return c.api.getrf_batched(c.blas(), c.n, matrices + s.member, c.n, s.out<int32_t>(1), info + s.member, count);
    });
  } else {
    c.for_each_member([&](Stacked s) {
      c.reserve(c.api.getrf_room, c.n, c.n, s.out(0), c.n);
      return c.api.getrf(c.handle, c.n, c.n, s.out(0), c.n, c.memory, s.out<int32_t>(1), info + s.member);
    });
  }
  finish_lu(c.work, *call.outputs[0], *call.outputs[1], had_nonfinite, info);
}

void lu_solve(const KernelCall& call) {
  Session c(call);
  if (c.suits_batches()) {
    double** const factors = member_pointers(c.work, *call.inputs[0]);
    double** const sides = member_pointers(c.work, *call.outputs[0]);
    return c.for_each_batch([&](Stacked s, int count) {
      int bad_argument = 0;  // this one's info is on the host
      const cublasStatus_t status = c.api.getrs_batched(c.blas(), CUBLAS_OP_N, c.m, c.n, factors + s.member, c.m,
                                                        s.in<int32_t>(1), sides + s.member, c.m, &bad_argument, count);
      return bad_argument != 0 ? CUBLAS_STATUS_INVALID_VALUE : status;
    });
  }
  c.for_each_member([&](Stacked s) {
    return c.api.getrs(c.handle, CUBLAS_OP_N, c.m, c.n, s.in(0), c.m, s.in<int32_t>(1), s.out(0), c.m, c.unread_info);
  });
}

template <class Routine>
void add(KernelTable& table, KernelId id, Routine /*routine*/) {
  table.add_exactly(id, kFloat64, [](const KernelCall& call) {
    Session session(call);
    session.for_each_member([&](Stacked member) { return Routine()(session, member); });
  });
}

}  // namespace

void add_solver_kernels(KernelTable& table) {
  table.add_exactly(KernelId::kCholesky, kFloat64, cholesky);
  table.add_exactly(KernelId::kLu, kFloat64, lu);
  table.add_exactly(KernelId::kLuSolve, kFloat64, lu_solve);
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
