// The gradient of a solution, by a second ODE with error control of its own: forward sensitivities for a few inputs,
// and the adjoint for many. Serban and Hindmarsh, "CVODES: the sensitivity-enabled ODE solver in SUNDIALS", 2005.
#include <spool/autograd/transforms.h>
#include <spool/autograd/user_op.h>
#include <spool/ops/ops.h>
#include <spool/solvers/ode.h>

namespace spool::detail::solvers {
namespace {

/// The times end at the last row of g that is not zero.
struct Request {
  const Ode& ode;
  const Tensors& inputs;
  bool wants_start;
  Mask moves;  // y, and the parameters that are wanted
  Vector times, seeds;
  int64_t n, parameters;
};

/// The rates of y and of `count` slopes. The first of those are by y0, and the last by the parameters.
System::Part rates_by_columns(const Request& job, int64_t count) {
  const int64_t n = job.n;
  const auto rates = [f = job.ode.rates, moves = job.moves, n, count,
                      first = count - job.parameters](const Tensors& in) {
    const Tensor rows = t(view(in[1], {n, count + 1}));
    const Tensors point = replaced(in, {in[0], contiguous(rows[0])});
    const Tensor directions = cat({slice(rows, 0, 1), slice(eye(count, kFloat64), 1, first)}, 1);
    const auto along = [&](const Tensors& direction) { return push(f, point, moves, direction[0]); };
    return flat(t(cat({unsqueeze(f(point), 0), vmap(ManyToOneFunction(along))({directions})[0]})));
  };
  Tensors start = Ode::start_of(job.inputs);
  start[1] = start[1].detach().repeat({count + 1});
  const std::string key = key_of(job.wants_start ? "all columns" : "columns", job.moves);
  return [evaluate = std::make_shared<Evaluator>(job.ode.rates.derived(key, rates, start), start)](
             double t, const double* state, double* result) { (*evaluate)(&t, state, result); };
}

/// The same from the whole Jacobian, for a small y. A plan folds the zeros of each row's seed away, and leaves only the
/// slopes that the rates really have.
System::Part rates_by_rows(const Request& job, int64_t count) {
  const auto rows = [f = job.ode.rates, moves = job.moves, n = job.n](const Tensors& in) {
    Tensors found{f(in)};
    for (int64_t i = 0; i < n; ++i) found.push_back(pull(f, in, moves, to(arange(n) == i, kFloat64)));
    return cat(found);
  };
  const Tensors start = Ode::start_of(job.inputs);
  const auto evaluate =
      std::make_shared<Evaluator>(job.ode.rates.derived(key_of("rows", job.moves), rows, start), start);
  return [evaluate, n = job.n, p = job.parameters, width = count + 1, y = Vector(job.n),
          found = Vector(job.n * (1 + job.n + job.parameters))](double t, const double* state, double* result) mutable {
    for (int64_t i = 0; i < n; ++i) y[i] = state[i * width];
    (*evaluate)(&t, y.data(), found.data());
    for (int64_t i = 0; i < n; ++i) {
      const double* slopes = &found[n + i * (n + p)];
      double* __restrict row = result + i * width;
      for (int64_t k = 1; k < width; ++k) row[k] = k < width - p ? 0 : slopes[n + k - (width - p)];
      for (int64_t j = 0; j < n; ++j) {
        const double slope = slopes[j];
        const double* moved = state + j * width;
        if (slope == 0) continue;
        if (std::isfinite(slope)) {
          for (int64_t k = 1; k < width; ++k) row[k] += slope * moved[k];
        } else {  // at a pole, what does not move adds nothing
          for (int64_t k = 1; k < width; ++k) row[k] += moved[k] != 0 ? slope : 0;
        }
      }
      row[0] = found[i];
    }
  };
}

/// Beside y, a column of its slopes by each element that is wanted.
Vector by_sensitivities(const Request& job) {
  const int64_t n = job.n;
  const int64_t count = (job.wants_start ? n : 0) + job.parameters;
  const Vector start = job.inputs[1].to_vector<double>();
  Vector state(n * (count + 1));
  for (int64_t i = 0; i < n; ++i) {
    state[i * (count + 1)] = start[i];
    if (job.wants_start) state[i * (count + 1) + 1 + i] = 1;
  }
  System system = job.ode.system(job.inputs);
  system.rates = n <= count ? rates_by_rows(job, count) : rates_by_columns(job, count);
  system.widen(count + 1);
  const Vector states = states_at(system, job.ode.settings, state, job.times);
  Vector gradient(count);
  for (size_t i = 0; i < job.seeds.size(); ++i) {
    for (int64_t k = 0; k < count; ++k) gradient[k] += job.seeds[i] * states[i * (count + 1) + 1 + k];
  }
  return gradient;
}

/// Back in time, a' = -a' df/dy, which takes up each row of g at its time, and beside that the gradient's integral.
class Adjoint {
 public:
  explicit Adjoint(const Request& job)
      : job_(job), forward_(job.ode.system(job.inputs)), point_(2 * job.n), row_(std::ssize(job.times) - 1) {
    const auto rates = [f = job.ode.rates, moves = job.moves, n = job.n](const Tensors& in) {
      return -pull(f, replaced(in, {in[0], slice(in[1], 0, 0, n)}), moves, slice(in[1], 0, n));
    };
    const Tensors start =
        replaced(Ode::start_of(job.inputs), {zeros({}, kFloat64) + job.times[0], cat({job.inputs[1], job.inputs[1]})});
    evaluate_.emplace(job.ode.rates.derived(key_of("adjoint", job.moves), rates, start), start);
    stepper_.emplace(backward_system(), job.ode.settings, Vector(job.n + job.parameters), 0, 0);
  }

  Vector run() {
    go_back(job_.times[0], job_.inputs[1].to_vector<double>(), job_.times.back());
    const Vector& state = stepper_->y;
    return {state.begin() + (job_.wants_start ? 0 : job_.n), state.end()};
  }

 private:
  bool is_before(double a, double b) const { return job_.times.back() < job_.times[0] ? a > b : a < b; }

  std::vector<Piece>::const_iterator piece_at(double t) const {
    const auto has_begun = [&](const Piece& piece) { return !is_before(t, piece.start); };
    return std::partition_point(pieces_.begin() + 1, pieces_.end(), has_begun) - 1;
  }

  const double* state_at(double t) {
    piece_at(t)->at(t, point_.data());
    return point_.data();
  }

  System backward_system() {
    System system = forward_;
    system.rates = [this](double t, const double* adjoint, double* result) {
      std::copy_n(adjoint, job_.n, &point_[job_.n]);
      (*evaluate_)(&t, state_at(t), result);
    };
    system.jacobian = [this, n = job_.n](double t, const double* /*adjoint*/, double* matrix) {
      forward_.jacobian(t, state_at(t), matrix);
      for (int64_t i = 0; i < n; ++i) {
        for (int64_t j = 0; j <= i; ++j)
          std::tie(matrix[i * n + j], matrix[j * n + i]) = std::pair(-matrix[j * n + i], -matrix[i * n + j]);
      }
    };
    return system;
  }

  /// Solves forward again for y, since to go back with it is unstable. If there are too many steps to keep, it keeps
  /// some as checkpoints, and takes the stretches between those in the same way.
  void go_back(double from, Vector y, double to) {
    const size_t most = 2 * std::clamp<size_t>((1 << 18) / job_.n, 8, 8192);
    int64_t stride = 1;
    int64_t seen = 0;
    pieces_.clear();
    Stepper forward(forward_, job_.ode.settings, y, from, to);
    forward.on_step = [&](const Piece& piece) {
      if (seen++ % stride != 0) return;
      pieces_.push_back(piece);
      if (pieces_.size() < most) return;
      for (size_t k = 1; k < most / 2; ++k) pieces_[k] = std::move(pieces_[2 * k]);
      pieces_.resize(most / 2);
      stride *= 2;
    };
    const auto is_past = [&](double t) { return !is_before(from, t); };
    for (auto t = std::ranges::partition_point(job_.times, is_past); t != job_.times.end() && is_before(*t, to); ++t) {
      if (std::isfinite(forward_.longest_step)) forward.advance(*t, y.data());
    }
    forward.advance(to, y.data());
    if (stride == 1) return sweep(from, to);

    std::vector<std::pair<double, Vector>> checkpoints;
    for (size_t k = 0; k < pieces_.size(); k += std::max<size_t>(most / 2 / stride, 1))
      checkpoints.emplace_back(pieces_[k].start,
                               Vector(pieces_[k].coefficients.data(), &pieces_[k].coefficients[job_.n]));
    for (checkpoints[0].first = from; !checkpoints.empty(); checkpoints.pop_back())
      go_back(checkpoints.back().first, checkpoints.back().second, std::exchange(to, checkpoints.back().first));
  }

  void sweep(double from, double now) {
    Vector state(stepper_->y.size());
    while (true) {
      for (; row_ >= 0 && job_.times[row_] == now; --row_) {
        for (int64_t i = 0; i < job_.n; ++i) stepper_->y[i] += job_.seeds[row_ * job_.n + i];
      }
      if (now == from) return;
      const double next = is_before(job_.times[row_], from) ? from : job_.times[row_];
      if (!pieces_.empty()) {
        stepper_->restart(now, next);
        // Where the solution needed short steps, as in a pulse, so may its gradient.
        for (auto piece = piece_at(now); std::isfinite(forward_.longest_step) && is_before(next, piece->start);
             piece -= 2) {
          stepper_->advance(piece->start, state.data());
          if (piece - pieces_.begin() < 2) break;
        }
        stepper_->advance(next, state.data());
      }
      now = next;
    }
  }

  const Request& job_;
  System forward_;
  std::vector<Piece> pieces_;
  Vector point_;  // y, and then the adjoint
  int64_t row_;   // the last that is not yet taken up
  std::optional<Evaluator> evaluate_;
  std::optional<Stepper> stepper_;
};

Vector either_way(const Request& job) {
  const int64_t count = (job.wants_start ? job.n : 0) + job.parameters;
  try {
    if ((count <= 16 || count * job.n <= 512) && count * std::ssize(job.seeds) <= 1 << 23) return by_sensitivities(job);
  } catch (
      const NotDifferentiable&) {  // NOLINT(bugprone-empty-catch): the adjoint needs only a user's first derivative
  }
  return Adjoint(job).run();
}

}  // namespace

Tensor Ode::gradient(const Tensors& inputs, const Mask& mask, const Tensor& g) const {
  const int64_t n = inputs[1].numel();
  const int64_t size = packed(selected(inputs, mask)).numel();
  const double scale = largest(g);
  if (scale == 0 || !std::isfinite(scale)) return full({size}, scale - scale, kFloat64);
  bool was_stiff = false;
  Ode watched = *this;
  watched.settings.report = [&](const SolverStep& step) {
    was_stiff = was_stiff || step.method == std::string_view("Radau");
  };
  Request job{watched,
              inputs,
              mask[1],
              mask,
              inputs[0].to_vector<double>(),
              (g / scale).to_vector<double>(),
              n,
              size - (mask[1] ? n : 0)};
  job.moves[1] = true;
  while (job.seeds.back() == 0) job.seeds.pop_back();
  job.times.resize((job.seeds.size() + n - 1) / n);
  job.seeds.resize(job.times.size() * n);
  Tensor found = tensor(either_way(job), kFloat64) * scale;
  const auto again = [&](const Tensors& moved) { return solve(moved); };
  if (may_jump(rates, job.moves) && contradicts(again, inputs, mask, g, found, settings.rtol))
    refuse_moving_jump("odeint");
  if (was_stiff && settings.eps > 1e-10 && contradicts(again, inputs, mask, g, found, settings.rtol))
    fail("odeint", "float32 has too few digits for the gradient of this stiff problem; use float64");
  return found;
}

}  // namespace spool::detail::solvers
