#include <spool/nn/linear.h>
#include <spool/nn/recurrent.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>

namespace spool::nn {

using namespace detail;

namespace {

/// x weight', for one x after another.
///
/// The weight's gradient is the sum of g' x over the steps, which is far quicker as one product. So each step takes two
/// *slots*, whose values it ignores, and in the backward pass gives them its g and its x as their gradients. The sweep
/// stacks those, and the op that made the slots multiplies them. All that is in ops, so it holds to any order.
class StepProducts {
 public:
  /// `rows` is the shape of an x, whose last size does not matter.
  StepProducts(const Tensor& weight, int64_t steps, const Shape& rows) : weight_(weight) {
    constexpr int64_t kFewSteps = 4;  // fewer do not repay a copy of the weight
    if (!weight.defined() || steps < kFewSteps) return;
    transposed_ = contiguous(t(weight));
    if (!transposed_.requires_grad() || tracing.is_active) return;  // a graph has its own way back
    Shape shape{steps};
    for (const int64_t size : rows) shape.push_back(size);
    slots_ = call_many(shared<Slots>(), {weight}, {}, &shape);
  }

  Tensor operator()(const Tensor& x, int64_t step) const {
    if (slots_.empty()) return transposed_.defined() ? matmul(x, transposed_) : linear(x, weight_);
    return call_many(shared<Step>(),
                     {x, weight_, transposed_.detach(), select(slots_[0], 0, step), select(slots_[1], 0, step)})[0];
  }

 private:
  struct Slots : RuntimeOp {
    Slots() {
      name = "recurrent_weight";
      is_repeatable = false;
      forward_many = [](const Call& call) {
        const auto slots = [&](int64_t axis) {
          Shape shape = *call.shape;
          shape[shape.rank() - 1] = call.input(0).size(axis);
          return expand(zeros({}, call.input(0).options()), shape);
        };
        return Outputs{{slots(0), slots(1)}};
      };
      gradient = [](const Context& e, const Tensor& g) -> Gradients {
        return {matmul(t(flatten(g, 0, -2)), flatten(e.gradient(1), 0, -2))};
      };
    }
  };

  /// Of (x, the weight, its transpose, the two slots).
  struct Step : RuntimeOp {
    Step() {
      name = "recurrent_product";
      is_repeatable = false;
      forward_many = [](const Call& call) { return Outputs{{matmul(call.input(0), call.input(2))}, {0, 1}}; };
      gradient = [](const Context& e, const Tensor& g) -> Gradients {
        const Tensors saved = e.chosen();
        return {if_needed(e, 0, [&] { return matmul(g, saved[1]); }), Tensor(), Tensor(), g, saved[0]};
      };
    }
  };

  template <class Record>
  static const Op& shared() {
    static const auto* const op = new std::shared_ptr(std::make_shared<const Record>());
    return **op;
  }

  Tensor weight_, transposed_;
  Tensors slots_;
};

/// Only an LSTM has a `c`.
struct Hidden {
  Tensor h, c;
};

Hidden hidden_of(const Tensor& h) { return {h, {}}; }
Hidden hidden_of(const std::optional<std::tuple<Tensor, Tensor>>& both) {
  return both ? Hidden{std::get<0>(*both), std::get<1>(*both)} : Hidden{};
}

template <Recurrence Kind>
RecurrentState<Kind> state_of(const Hidden& hidden) {
  if constexpr (Kind == Recurrence::kLSTM) {
    return {hidden.h, hidden.c};
  } else {
    return hidden.h;
  }
}

/// All that the layers and the cells do. A cell is a layer of one step.
struct Recurrer {
  Recurrence kind;
  RecurrentOptions options;
  bool is_cell = false;

  const char* name() const {
    constexpr std::array kNames{"RNN", "RNNCell", "GRU", "GRUCell", "LSTM", "LSTMCell"};
    return kNames[2 * static_cast<size_t>(kind) + (is_cell ? 1 : 0)];
  }
  int64_t gates() const { return std::array{1, 3, 4}[static_cast<size_t>(kind)]; }
  int64_t directions() const { return options.bidirectional() ? 2 : 1; }
  int64_t h_size() const { return options.proj_size() > 0 ? options.proj_size() : options.hidden_size(); }

  void check_options() const {
    for (const auto& [what, size] : {std::pair{"input_size", options.input_size()},
                                     {"hidden_size", options.hidden_size()},
                                     {"num_layers", options.num_layers()}}) {
      if (size < 1 || size > INT32_MAX) fail(name(), what, " is ", size, ", and not from 1 to 2^31 - 1");
    }
    if (!(options.dropout() >= 0 && options.dropout() <= 1))
      fail(name(), "the dropout ", options.dropout(), " is not in [0, 1]");
    if (options.nonlinearity() != kTanh && (kind != Recurrence::kRNN || options.nonlinearity() != kReLU))
      fail(name(), "the nonlinearity must be kTanh, or for an RNN, kReLU");
    if (options.proj_size() != 0 && kind != Recurrence::kLSTM) fail(name(), "only an LSTM has a proj_size");
    if (options.proj_size() < 0 || options.proj_size() >= options.hidden_size())
      fail(name(), "proj_size is ", options.proj_size(), ", and not from 0 to ", options.hidden_size() - 1);
  }

  std::vector<RecurrentWeights> first_weights() const {
    const OpScope scope(name());
    check_options();
    const auto draw = [&](IntArrayRef shape) { return initial_weights(shape, options.hidden_size(), {}); };
    const int64_t rows = gates() * options.hidden_size();
    std::vector<RecurrentWeights> all;
    for (int64_t k = 0; k < options.num_layers() * directions(); ++k) {
      RecurrentWeights& each = all.emplace_back();
      each.weight_ih = draw({rows, k < directions() ? options.input_size() : directions() * h_size()});
      each.weight_hh = draw({rows, h_size()});
      if (options.bias()) each.bias_ih = draw(rows);
      if (options.bias()) each.bias_hh = draw(rows);
      if (options.proj_size() > 0) each.weight_hr = draw({h_size(), options.hidden_size()});
    }
    return all;
  }

  void check_input(const Tensor& x, const Tensor& weight) const {
    const int64_t least = is_cell ? 1 : 2;
    if (x.dim() < least || x.dim() > least + 1 || x.size(-1) != options.input_size()) {
      const char* const batched = options.batch_first() ? "[N, L, " : "[L, N, ";
      fail(name(), "the input has shape ", x.sizes(), ", not ", is_cell ? "[N, " : batched, options.input_size(),
           "], with or without N");
    }
    if (x.dtype() != weight.dtype() || !x.is_floating_point())
      fail(name(), "the input is ", x.dtype(), " and the weights are ", weight.dtype(), "; they need one real dtype");
  }

  /// `given`, or zeros. `shape` is a state's without its last axis.
  Hidden first_state(const Hidden& given, const Shape& shape, const Tensor& x) const {
    const auto checked = [&](const char* what, const Tensor& part, int64_t size) {
      Shape wanted = shape;
      wanted.push_back(size);
      if (!part.defined()) return zeros(wanted, x.options());
      if (part.sizes() != wanted || part.dtype() != x.dtype()) {
        fail(name(), "an input of shape ", x.sizes(), " needs a state ", what, " that is ", x.dtype(), " ", wanted,
             ", not ", part.dtype(), " ", part.sizes());
      }
      return part;
    };
    return {checked("h", given.h, h_size()),
            kind == Recurrence::kLSTM ? checked("c", given.c, options.hidden_size()) : Tensor()};
  }

  /// What the input adds to the gates. Except in a GRU, the state's bias can join it here, once for all steps.
  Tensor from_input(const Tensor& x, const RecurrentWeights& w) const {
    return linear(x, w.weight_ih, w.bias_hh.defined() && kind != Recurrence::kGRU ? w.bias_ih + w.bias_hh : w.bias_ih);
  }

  /// From that, and from h weight_hh'. The GRU is that of Cho et al. (2014), but resets after the product.
  Hidden next(const Hidden& state, const Tensor& input, const Tensor& product, const RecurrentWeights& w) const {
    const auto gate = [size = options.hidden_size()](const Tensor& all, int64_t first, int64_t count = 1) {
      return narrow(all, -1, first * size, count * size);
    };
    if (kind == Recurrence::kGRU) {
      const Tensor own = w.bias_hh.defined() ? product + w.bias_hh : product;
      const Tensor reset_and_keep = sigmoid(gate(input, 0, 2) + gate(own, 0, 2));
      const Tensor fresh = tanh(gate(input, 2) + gate(reset_and_keep, 0) * gate(own, 2));
      return {lerp(fresh, state.h, gate(reset_and_keep, 1)), {}};
    }
    const Tensor sums = input + product;
    if (kind == Recurrence::kRNN) return {options.nonlinearity() == kReLU ? relu(sums) : tanh(sums), {}};
    const Tensor c = sigmoid(gate(sums, 1)) * state.c + sigmoid(gate(sums, 0)) * tanh(gate(sums, 2));
    return {sigmoid(gate(sums, 3)) * tanh(c), c};
  }

  /// One direction of one layer, along that axis. It gives every h, and leaves the last state.
  Tensor run(const Tensor& x, int64_t axis, const RecurrentWeights& w, bool is_reverse, Hidden& state) const {
    const int64_t steps = x.size(axis);
    const Tensor inputs = from_input(x, w);
    const StepProducts recur(w.weight_hh, steps, state.h.sizes());
    const StepProducts project(w.weight_hr, steps, state.h.sizes());
    Tensors outputs(steps);
    for (int64_t k = 0; k < steps; ++k) {
      const int64_t step = is_reverse ? steps - 1 - k : k;
      state = next(state, select(inputs, axis, step), recur(state.h, step), w);
      if (w.weight_hr.defined()) state.h = project(state.h, step);
      outputs[step] = state.h;
    }
    return stack(outputs, axis);
  }

  std::pair<Tensor, Hidden> run_layers(Tensor x, const Hidden& given, const std::vector<RecurrentWeights>& weights,
                                       bool is_training) const {
    const OpScope scope(name());
    check_input(x, weights.front().weight_ih);
    const int64_t axis = x.dim() == 3 && options.batch_first() ? 1 : 0;
    if (x.size(axis) == 0) fail(name(), "the input of shape ", x.sizes(), " has no steps");
    const int64_t count = std::ssize(weights);
    const Hidden first = first_state(given, x.dim() == 3 ? Shape{count, x.size(1 - axis)} : Shape{count}, x);
    Tensors hs;
    Tensors cs;
    for (int64_t k = 0; k < count;) {
      if (k > 0) x = dropout(x, options.dropout(), is_training);
      Tensors sides;
      for (int64_t side = 0; side < directions(); ++side, ++k) {
        Hidden state{select(first.h, 0, k), first.c.defined() ? select(first.c, 0, k) : Tensor()};
        sides.push_back(run(x, axis, weights[k], side == 1, state));
        hs.push_back(state.h);
        cs.push_back(state.c);
      }
      x = sides.size() == 1 ? sides[0] : cat(sides, -1);
    }
    return {x, {stack(hs), first.c.defined() ? stack(cs) : Tensor()}};
  }

  Hidden run_cell(const Tensor& x, const Hidden& given, const RecurrentWeights& w) const {
    const OpScope scope(name());
    check_input(x, w.weight_ih);
    const Hidden state = first_state(given, x.dim() == 2 ? Shape{x.size(0)} : Shape{}, x);
    return next(state, from_input(x, w), linear(state.h, w.weight_hh), w);
  }
};

RecurrentOptions as_one_layer(const RecurrentCellOptions& cell) {
  return RecurrentOptions(cell.input_size(), cell.hidden_size()).bias(cell.bias()).nonlinearity(cell.nonlinearity());
}

}  // namespace

std::string RecurrentOptions::summary() const {
  return concat(input_size_, ", ", hidden_size_, num_layers_ != 1 ? concat(", num_layers=", num_layers_) : "",
                bias_ ? "" : ", bias=false", batch_first_ ? ", batch_first=true" : "",
                dropout_ != 0 ? concat(", dropout=", dropout_) : "", bidirectional_ ? ", bidirectional=true" : "",
                nonlinearity_ == kReLU ? ", nonlinearity=kReLU" : "",
                proj_size_ != 0 ? concat(", proj_size=", proj_size_) : "");
}

std::string RecurrentCellOptions::summary() const { return as_one_layer(*this).summary(); }

void RecurrentWeights::add_to(Members& add, const std::string& suffix) {
  add("weight_ih" + suffix, weight_ih)("weight_hh" + suffix, weight_hh);
  add("bias_ih" + suffix, bias_ih)("bias_hh" + suffix, bias_hh)("weight_hr" + suffix, weight_hr);
}

template <class Layer, Recurrence Kind>
Recurrent<Layer, Kind>::Recurrent(const RecurrentOptions& settings)
    : options(settings), weights(Recurrer{Kind, settings}.first_weights()) {}

template <class Layer, Recurrence Kind>
std::tuple<Tensor, RecurrentState<Kind>> Recurrent<Layer, Kind>::forward(const Tensor& x,
                                                                         const OptionalState<Kind>& first) const {
  const bool drops = options.dropout() > 0 && this->is_training();
  const auto [outputs, last] = this->naming_errors([&] {
    return Recurrer{Kind, options}.run_layers(x, hidden_of(first), weights, drops);
  });
  return {outputs, state_of<Kind>(last)};
}

template <class Layer, Recurrence Kind>
void Recurrent<Layer, Kind>::members(Members& add) {
  const size_t directions = options.bidirectional() ? 2 : 1;
  for (size_t k = 0; k < weights.size(); ++k)
    weights[k].add_to(add, "_l" + std::to_string(k / directions) + (k % directions == 1 ? "_reverse" : ""));
}

template <class Layer, Recurrence Kind>
RecurrentCell<Layer, Kind>::RecurrentCell(const RecurrentCellOptions& settings)
    : RecurrentWeights(Recurrer{Kind, as_one_layer(settings), true}.first_weights().front()), options(settings) {}

template <class Layer, Recurrence Kind>
RecurrentState<Kind> RecurrentCell<Layer, Kind>::forward(const Tensor& x, const OptionalState<Kind>& state) const {
  const Recurrer recurrer{Kind, as_one_layer(options), true};
  return state_of<Kind>(this->naming_errors([&] { return recurrer.run_cell(x, hidden_of(state), *this); }));
}

template struct Recurrent<RNN, Recurrence::kRNN>;
template struct Recurrent<GRU, Recurrence::kGRU>;
template struct Recurrent<LSTM, Recurrence::kLSTM>;
template struct RecurrentCell<RNNCell, Recurrence::kRNN>;
template struct RecurrentCell<GRUCell, Recurrence::kGRU>;
template struct RecurrentCell<LSTMCell, Recurrence::kLSTM>;

}  // namespace spool::nn
