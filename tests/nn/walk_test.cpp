// Walking, printing and saving a model.
#include "support/files.h"

namespace spool::test {
namespace {

struct Block : nn::Module<Block> {
  nn::Linear fc{3, 3};
  Tensor gain = ones({3});

  void members(nn::Members& add) { add("fc", fc)("gain", gain); }
  Tensor forward(const Tensor& x) const { return fc->forward(x) * gain; }
};

struct Tower : nn::Module<Tower> {
  std::vector<Block> blocks{2};
  nn::Sequential head{nn::BatchNorm1d(3), [](const Tensor& x) { return -x; }};

  void members(nn::Members& add) { add("blocks", blocks)("head", head); }
  Tensor forward(const Tensor& x) const { return head->forward(blocks[1](blocks[0]->forward(x))); }
};

using Names = std::vector<std::string>;

TEST(Walk, ListsLayersByPathAndByDepth) {
  const Tower net;
  EXPECT_EQ(net.named_modules().keys(),
            Names({"", "blocks.0", "blocks.0.fc", "blocks.1", "blocks.1.fc", "head", "head.0", "head.1"}));
  EXPECT_EQ(net.blocks[0].named_modules("top").keys(), Names({"top", "top.fc"}));
  EXPECT_EQ(net.named_children().keys(), Names({"blocks.0", "blocks.1", "head"}));
  EXPECT_EQ(net.children()[2].get(), &net.head);
  EXPECT_EQ(net->modules(false)[1]->as<nn::Linear>(), &net.blocks[0].fc);
  EXPECT_EQ(net->modules()[0]->as<nn::Linear>(), nullptr);
  EXPECT_EQ(net.blocks[0].named_parameters(false).keys(), Names{"gain"});
  EXPECT_EQ(net.head.buffers(false).size(), 0);
  EXPECT_EQ(net.name(), "Tower");
}

TEST(Walk, AppliesAFunctionToEachLayer) {
  const Tower net;
  net->apply([](nn::ModuleBase& layer) {
    if (auto* linear = layer.as<nn::Linear>()) nn::init::constant_(linear->weight, 2);
    if (typeid(layer) == typeid(nn::LinearImpl)) nn::init::ones_(*layer.named_parameters(false).find("bias"));
  });
  EXPECT_TRUE(has_values(net.blocks[1](ones({3})), {7, 7, 7}));
  Names seen;
  net.blocks[0].apply(
      [&](const std::string& path, const nn::ModuleBase& layer) { seen.push_back(path + layer.name()); });
  EXPECT_EQ(seen, Names({"Block", "fcLinear"}));
}

TEST(Walk, NamedTensorsArePairsAndADictionary) {
  const Block block;
  const NamedTensors named = block.named_parameters();
  const std::vector<std::pair<std::string, Tensor>> pairs = named;
  EXPECT_EQ(pairs[2].first, named[2].key());
  EXPECT_TRUE(named["gain"].is_same(block.gain) && named[0].value().is_same(block.fc.weight));
  EXPECT_FALSE(named.contains("fc"));
  EXPECT_FAILS(named["fc"], "OrderedDict", "no 'fc'");
}

TEST(Walk, ASequenceGivesItsSteps) {
  nn::Sequential net(
      {{"first", nn::Linear(2, 2)}, {"scale", nn::Functional([](const Tensor& x, int k) { return k * x; }, 3)}});
  net->extend(*net);
  EXPECT_EQ(net.named_children().keys(), Names({"first", "scale", "2", "3"}));
  Tensor x = ones({2});
  for (const auto& step : *net) x = step.forward<>(x);
  EXPECT_TRUE(equal(x, net(ones({2}))));
  EXPECT_TRUE(equal(net[1]->as<nn::Functional>()->forward(x), 3 * x));
  EXPECT_FAILS(net[4], "Sequential", "none at 4");
}

TEST(Walk, AListFromNullptrIsEmpty) {
  const nn::Sequential shortcut{nullptr};
  EXPECT_TRUE(shortcut.is_empty());
  EXPECT_TRUE(has_values(shortcut(vec({1, 2})), {1, 2}));
}

TEST(Walk, ListsHoldLayersOfSeveralInputs) {
  nn::ModuleList list(nn::GRU(1, 1), nn::Sequential(nn::L1Loss(kSum), [](const Tensor& x) { return -x; }));
  list->push_back(Block());
  EXPECT_EQ(list.named_parameters().back().key(), "2.gain");
  EXPECT_EQ((*list.begin())->name(), "GRU");
  const auto* loss = list->ptr<nn::Sequential>(1);
  EXPECT_TRUE(has_values(loss->forward(vec({1, 2}), vec({4, 4})), {-5}));
  EXPECT_FAILS(loss->forward(vec({1})), "Sequential", "L1Loss has no forward that makes a tensor from 1");
  EXPECT_FAILS(list->ptr<Block>(0), "ModuleList", "at 0 is a GRU");
}

TEST(Walk, AnErrorNamesTheInnermostLayerAndKeepsItsType) {
  Tower net;
  net.blocks[1].fc = nn::Linear(5, 3);
  EXPECT_FAILS(net->forward(ones({2, 3})), "linear", "; in layer 'blocks.1.fc' of Tower");
  EXPECT_FAILS(net.clone()(ones({2, 4})), "linear", "; in layer 'blocks.0.fc' of Tower");
  const nn::Sequential outer(nn::ReLU(), nn::Sequential([](const Tensor& x) { return linalg_cholesky(x); }));
  try {
    outer(zeros({2, 2}));
    ADD_FAILURE();
  } catch (const DomainError& error) {
    const std::string message = error.what();
    EXPECT_EQ(message.substr(message.find("; in")), "; in layer '1.0' of Sequential");
  }
}

using Saving = FileTest;

TEST_F(Saving, AModelAndItsOptimizerGoOnAsIfNeverStopped) {
  const auto step = [](const Tower& net, optim::Adam& adam) {
    adam.zero_grad();
    sum(exp(net(eye(3)))).backward();
    adam.step();
  };
  const Tower first;
  const auto second = std::make_shared<Tower>();
  optim::Adam first_adam(first.parameters(), 0.1);
  optim::Adam second_adam(second->parameters(), 0.1);
  step(first, first_adam);
  save(first, folder / "net.pt");
  save(first_adam, path);
  load(second, folder / "net.pt");
  load(second_adam, path, kCPU);
  step(first, first_adam);
  step(*second, second_adam);
  for (const auto& [name, values] : first.state_dict())
    EXPECT_TRUE(equal(values, second->state_dict().at(name))) << name;
  EXPECT_FAILS(load(first, path), "load", path + " does not fit: missing: 'blocks.0.fc.bias'");
  EXPECT_FAILS(load(first, write("PK\3\4 and so on")), "load", "torch.save");
}

TEST_F(Saving, ALoadedTensorLeavesItsViewsAlone) {
  Tensor row = vec({0, 0});
  const Tensor held = row;
  Tensors rows;
  for (const double value : {1, 2}) {
    save(vec({value, value}), path);
    load(row, path);
    rows.push_back(row.unsqueeze(0));
  }
  EXPECT_TRUE(has_values(cat(rows).flatten(), {1, 1, 2, 2}));

  const Tensor weight = leaf(vec({1, 1}));
  const Tensor loss = sum(weight * row);
  load(row, path);
  EXPECT_FAILS(loss.backward(), "backward", "changed in place");
  EXPECT_TRUE(has_values(held, {2, 2}));
}

TEST_F(Saving, TensorsComeBack) {
  save(vec({1, 2}), path);
  Tensor fresh;
  Tensor parameter = leaf(vec({0, 0}));
  const Tensor held = parameter;
  load(fresh, path);
  load(parameter, path);
  EXPECT_TRUE(has_values(cat({fresh, held}), {1, 2, 1, 2}));
  parameter = leaf(vec({0}));
  EXPECT_FAILS(load(parameter, path), "load", "needs a gradient");

  save(unbind(arange(12)), path);
  Tensors list;
  load(list, path);
  EXPECT_TRUE(equal(stack(list), arange(12)));
  EXPECT_FAILS(load(fresh, path), "load", "12 tensors");
  save(Block(), path);
  EXPECT_FAILS(load(list, path), "load", "not a list");
  EXPECT_EQ(list.size(), 12);
}

}  // namespace
}  // namespace spool::test
