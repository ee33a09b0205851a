// Recurrent layers and their cells, with LibTorch's options, names of parameters and first values.
#pragma once

#include <spool/nn/init.h>
#include <spool/nn/module.h>
#include <spool/nn/option.h>

#include <optional>
#include <tuple>

namespace spool::nn {

class RecurrentOptions {
 public:
  RecurrentOptions(int64_t input_size, int64_t hidden_size) : input_size_(input_size), hidden_size_(hidden_size) {}

  std::string summary() const;

  SPOOL_OPTION(int64_t, input_size);
  SPOOL_OPTION(int64_t, hidden_size);
  SPOOL_OPTION(int64_t, num_layers, 1);
  SPOOL_OPTION(bool, bias, true);
  /// Inputs and outputs are [N, L, features], not [L, N, features]. States are the same either way.
  SPOOL_OPTION(bool, batch_first, false);
  /// Between the layers.
  SPOOL_OPTION(double, dropout, 0);
  SPOOL_OPTION(bool, bidirectional, false);
  /// For an RNN, which may also have kReLU.
  SPOOL_OPTION(Nonlinearity, nonlinearity, kTanh);
  /// For an LSTM: if not 0, one more weight takes h to this size.
  SPOOL_OPTION(int64_t, proj_size, 0);
};
using RNNOptions = RecurrentOptions;
using GRUOptions = RecurrentOptions;
using LSTMOptions = RecurrentOptions;

class RecurrentCellOptions {
 public:
  RecurrentCellOptions(int64_t input_size, int64_t hidden_size) : input_size_(input_size), hidden_size_(hidden_size) {}

  std::string summary() const;

  SPOOL_OPTION(int64_t, input_size);
  SPOOL_OPTION(int64_t, hidden_size);
  SPOOL_OPTION(bool, bias, true);
  /// For an RNNCell, which may also have kReLU.
  SPOOL_OPTION(Nonlinearity, nonlinearity, kTanh);
};
using RNNCellOptions = RecurrentCellOptions;
using GRUCellOptions = RecurrentCellOptions;
using LSTMCellOptions = RecurrentCellOptions;

enum class Recurrence : uint8_t { kRNN, kGRU, kLSTM };

/// h, or for an LSTM, h and c.
template <Recurrence Kind>
using RecurrentState = std::conditional_t<Kind == Recurrence::kLSTM, std::tuple<Tensor, Tensor>, Tensor>;
/// The same, or nothing, which stands for zeros.
template <Recurrence Kind>
using OptionalState = std::conditional_t<Kind == Recurrence::kLSTM, std::optional<RecurrentState<Kind>>, Tensor>;

/// Of a cell, or of one direction of a layer. The rows are the gates: r, z and n in a GRU, and i, f, g and o in an
/// LSTM.
struct RecurrentWeights {
  Tensor weight_ih, weight_hh;
  Tensor bias_ih, bias_hh, weight_hr;  // each may be undefined

  void add_to(Members& add, const std::string& suffix);
};

template <class Layer, Recurrence Kind>
struct Recurrent : Module<Layer> {
  RecurrentOptions options;
  std::vector<RecurrentWeights> weights;  // by layer, and within that by direction

  /// All start uniform within 1 / sqrt(hidden_size) of zero.
  explicit Recurrent(const RecurrentOptions& settings);
  Recurrent(int64_t input_size, int64_t hidden_size) : Recurrent(RecurrentOptions(input_size, hidden_size)) {}

  /// The last layer's h at every step, with the directions side by side, and the last state. `x` is [L, N, input_size],
  /// and a state is [layers * directions, N, size]. Both may be without N.
  std::tuple<Tensor, RecurrentState<Kind>> forward(const Tensor& x, const OptionalState<Kind>& first = {}) const;
  void members(Members& add);

  /// LibTorch needs this call to gather the weights in one block. Here they serve wherever they lie.
  void flatten_parameters() const {}
};
struct RNN : Recurrent<RNN, Recurrence::kRNN> {
  using Recurrent::Recurrent;
};
struct GRU : Recurrent<GRU, Recurrence::kGRU> {
  using Recurrent::Recurrent;
};
struct LSTM : Recurrent<LSTM, Recurrence::kLSTM> {
  using Recurrent::Recurrent;
};
using RNNImpl = RNN;
using GRUImpl = GRU;
using LSTMImpl = LSTM;

/// One step of one layer.
template <class Layer, Recurrence Kind>
struct RecurrentCell : Module<Layer>, RecurrentWeights {
  RecurrentCellOptions options;

  explicit RecurrentCell(const RecurrentCellOptions& settings);
  RecurrentCell(int64_t input_size, int64_t hidden_size)
      : RecurrentCell(RecurrentCellOptions(input_size, hidden_size)) {}

  /// The next state. `x` is [N, input_size], and a state is [N, hidden_size]. Both may be without N.
  RecurrentState<Kind> forward(const Tensor& x, const OptionalState<Kind>& state = {}) const;
  void members(Members& add) { add_to(add, ""); }
};
struct RNNCell : RecurrentCell<RNNCell, Recurrence::kRNN> {
  using RecurrentCell::RecurrentCell;
};
struct GRUCell : RecurrentCell<GRUCell, Recurrence::kGRU> {
  using RecurrentCell::RecurrentCell;
};
struct LSTMCell : RecurrentCell<LSTMCell, Recurrence::kLSTM> {
  using RecurrentCell::RecurrentCell;
};
using RNNCellImpl = RNNCell;
using GRUCellImpl = GRUCell;
using LSTMCellImpl = LSTMCell;

}  // namespace spool::nn
