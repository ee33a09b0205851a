#include "support/check.h"

namespace spool::test {
namespace {

Tensors listed_tensors(const Tensor& only) { return {only}; }

template <class Rest>
Tensors listed_tensors(const std::tuple<Tensor, Rest>& parts) {
  Tensors all = listed_tensors(std::get<1>(parts));
  all.insert(all.begin(), std::get<0>(parts));
  return all;
}

/// From the input and perhaps the parts of a state, to the outputs and the parts of the state.
template <class Layer>
Tensors recur(const Layer& layer, const Tensors& in) {
  if (in.size() == 1) return listed_tensors(layer(in[0]));
  if constexpr (std::same_as<Layer, nn::LSTM> || std::same_as<Layer, nn::LSTMCell>) {
    return listed_tensors(layer(in[0], std::make_tuple(in[1], in[2])));
  } else {
    return listed_tensors(layer(in[0], in[1]));
  }
}

/// What scripts/recurrent_values.py stored under that prefix.
StateDict stored_by_pytorch(const std::string& prefix) {
  StateDict found;
  for (const auto& [name, values] : io::load_safetensors(SPOOL_TESTS_DIR "/nn/recurrent_values.safetensors")) {
    if (name.starts_with(prefix)) found[name.substr(prefix.size())] = values;
  }
  return found;
}

void expect_as_stored(const Tensors& found, const std::string& prefix) {
  const StateDict expected = stored_by_pytorch(prefix);
  ASSERT_EQ(found.size(), expected.size()) << prefix;
  for (const auto& [k, values] : expected) {
    ASSERT_EQ(found[std::stoi(k)].sizes(), values.sizes()) << prefix << k;
    EXPECT_TRUE(is_near(found[std::stoi(k)].cpu(), values, 1e-13)) << prefix << k;
  }
}

template <class Layer>
void expect_to_follow_pytorch(const std::string& name, const Layer& layer) {
  for (const Device device : devices()) {
    layer.to(device, kFloat64).load_state_dict(stored_by_pytorch(name + ".weights."));
    Tensors inputs;
    for (const auto& [k, values] : stored_by_pytorch(name + ".input.")) inputs.push_back(leaf(values.to(device)));
    const Tensors outputs = recur(layer, inputs);
    expect_as_stored(outputs, name + ".output.");
    Tensor loss = zeros({}, outputs[0].options());
    for (const Tensor& output : outputs) loss = loss + sum(sin(output));
    for (const Tensor& parameter : layer.parameters()) inputs.push_back(parameter);
    expect_as_stored(autograd::grad({loss}, inputs), name + ".gradient.");
  }
}

TEST(Recurrent, FollowsPyTorch) {
  expect_to_follow_pytorch("lstm", nn::LSTM(nn::LSTMOptions(3, 2).num_layers(2).bidirectional(true)));
  expect_to_follow_pytorch("projected", nn::LSTM(nn::LSTMOptions(2, 3).num_layers(2).batch_first(true).proj_size(2)));
  expect_to_follow_pytorch("gru", nn::GRU(nn::GRUOptions(3, 2).num_layers(2).bidirectional(true).batch_first(true)));
  expect_to_follow_pytorch("unbatched", nn::GRU(nn::GRUOptions(3, 2).bias(false).batch_first(true)));
  expect_to_follow_pytorch("rnn", nn::RNN(3, 2));
  expect_to_follow_pytorch("relu", nn::RNN(nn::RNNOptions(3, 4).nonlinearity(kReLU)));
  expect_to_follow_pytorch("lstm_cell", nn::LSTMCell(3, 2));
  expect_to_follow_pytorch("gru_cell", nn::GRUCell(3, 2));
  expect_to_follow_pytorch("rnn_cell", nn::RNNCell(nn::RNNCellOptions(3, 4).bias(false).nonlinearity(kReLU)));
}

/// By the inputs and the parameters.
template <class Layer>
GradcheckReport check_recurrence(const Layer& layer, Tensors all) {
  const auto count = std::ssize(all);
  for (const Tensor& parameter : layer.parameters()) all.push_back(parameter);
  const auto f = [&](const Tensors& in) {
    return recur(layer.with_parameters({in.begin() + count, in.end()}), {in.begin(), in.begin() + count});
  };
  return gradcheck(f, all, {.order = 2, .max_elements = 20, .under_record = true, .under_vmap = true});
}

TEST(Recurrent, HasSecondDerivativesAndWorksInGraphs) {
  manual_seed(1);
  for (const GradcheckReport& report :
       {check_recurrence(nn::LSTM(nn::LSTMOptions(2, 3).proj_size(2)),
                         {randn({4, 2, 2}), randn({1, 2, 2}), randn({1, 2, 3})}),
        check_recurrence(nn::GRU(nn::GRUOptions(2, 2).bidirectional(true)), {randn({4, 2})}),
        check_recurrence(nn::LSTMCell(2, 2), {randn({2, 2}), randn({2, 2}), randn({2, 2})})}) {
    EXPECT_TRUE(report) << report;
  }
}

/// The layer finds this weight's gradient for all steps at once, and the cell for each.
TEST(Recurrent, AgreesWithItsCellInEveryModeOfDifferentiation) {
  manual_seed(2);
  const nn::LSTM layer = nn::LSTM(2, 2).to(kFloat64);
  const nn::LSTMCell cell = nn::LSTMCell(2, 2).to(kFloat64);
  const Tensor x = randn({6, 3, 2}, kFloat64);
  const Tensors p = layer.parameters();
  const UnaryFunction by_layer = [&](const Tensor& w) {
    return std::get<0>(layer.with_parameters({p[0], sqrt(w), p[2], p[3]})(x))[3];
  };
  const UnaryFunction by_cell = [&](const Tensor& w) {
    const nn::LSTMCell step = cell.with_parameters({p[0], sqrt(w), p[2], p[3]});
    std::optional<std::tuple<Tensor, Tensor>> state;
    for (int64_t t = 0; t <= 3; ++t) state = step(x[t], state);
    return std::get<0>(*state);
  };
  const Tensor w = rand({8, 2}, kFloat64) + 0.1;
  const auto curvature = [&](const UnaryFunction& f) { return hessian([&](const Tensor& v) { return sum(f(v)); }, w); };
  EXPECT_TRUE(is_near(jacobian(by_layer, w), jacobian(by_cell, w), 1e-13));
  EXPECT_TRUE(is_near(jvp(by_layer, w, cos(w)), jvp(by_cell, w, cos(w)), 1e-13));
  EXPECT_TRUE(is_near(curvature(by_layer), curvature(by_cell), 1e-13));
}

TEST(Recurrent, DropsOutBetweenLayersWhileTraining) {
  manual_seed(3);
  nn::RNN layer(nn::RNNOptions(3, 4).num_layers(2).dropout(1));
  const Tensor x = randn({5, 2, 3});
  const auto [outputs, last] = layer(x);
  const auto [other_outputs, other_last] = layer(-x);
  EXPECT_TRUE(has_same_bits(outputs, other_outputs));
  EXPECT_TRUE(has_same_bits(outputs[4], last[1]));
  EXPECT_FALSE(equal(last[0], other_last[0]));
  layer.eval();
  EXPECT_FALSE(equal(std::get<0>(layer(x)), std::get<0>(layer(-x))));
}

TEST(Recurrent, StartsUniformByItsHiddenSize) {
  manual_seed(4);
  for (const Tensor& parameter : nn::GRU(3, 100).parameters()) {
    EXPECT_NEAR(max(parameter).item<double>(), 0.098, 0.002);
    EXPECT_NEAR(min(parameter).item<double>(), -0.098, 0.002);
  }
}

TEST(Recurrent, TakesAnEmptyBatchAndSixteenBits) {
  manual_seed(5);
  const nn::LSTM layer(2, 3);
  const Tensor& weight = layer.weights[0].weight_hh;
  EXPECT_TRUE(equal(gradient(std::get<0>(layer(zeros({5, 0, 2}))), weight), zeros({12, 3})));
  const Tensor x = randn({5, 2, 2});
  const Tensor wide = gradient(std::get<0>(layer(x)), weight).detach();
  layer.to(kFloat16);
  EXPECT_TRUE(is_near(gradient(std::get<0>(layer(x.to(kFloat16))), weight).to(kFloat32), wide, 5e-3));
}

TEST(Recurrent, PrintsItsOptions) {
  EXPECT_EQ(detail::concat(nn::LSTM(nn::LSTMOptions(3, 2).num_layers(2).dropout(0.5).bidirectional(true))),
            "LSTM(3, 2, num_layers=2, dropout=0.5, bidirectional=true)");
  EXPECT_EQ(detail::concat(nn::GRUCell(nn::GRUCellOptions(3, 2).bias(false))), "GRUCell(3, 2, bias=false)");
}

TEST(Recurrent, RefusesWhatDoesNotFit) {
  EXPECT_FAILS(nn::LSTM(3, 0), "LSTM", "hidden_size is 0");
  EXPECT_FAILS(nn::RNN(nn::RNNOptions(3, 2).num_layers(-1)), "RNN", "num_layers is -1");
  EXPECT_FAILS(nn::GRU(nn::GRUOptions(3, 2).dropout(1.5)), "GRU", "1.5");
  EXPECT_FAILS(nn::GRU(nn::GRUOptions(3, 2).proj_size(1)), "GRU", "only an LSTM");
  EXPECT_FAILS(nn::LSTM(nn::LSTMOptions(3, 2).proj_size(2)), "LSTM", "proj_size is 2");
  EXPECT_FAILS(nn::GRUCell(nn::GRUCellOptions(3, 2).nonlinearity(kReLU)), "GRUCell", "nonlinearity");
  const nn::LSTM lstm(3, 2);
  EXPECT_FAILS(lstm(ones({5, 4, 2})), "LSTM", "shape [5, 4, 2], not [L, N, 3]");
  EXPECT_FAILS(lstm(ones({3})), "LSTM", "shape [3]");
  EXPECT_FAILS(lstm(ones({0, 4, 3})), "LSTM", "no steps");
  EXPECT_FAILS(lstm(ones({5, 4, 3}, kFloat64)), "LSTM", "float64");
  EXPECT_FAILS(recur(lstm, {ones({5, 4, 3}), ones({1, 4, 2}), ones({1, 1, 2})}), "LSTM", "c that is float32 [1, 4, 2]");
  EXPECT_FAILS(nn::RNNCell(3, 2)(ones({4, 3}), ones({2})), "RNNCell", "[4, 2], not float32 [2]");
}

}  // namespace
}  // namespace spool::test
