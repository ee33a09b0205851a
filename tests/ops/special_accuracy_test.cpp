// Against exact values. scripts/error_table.py makes the manual's table from the properties that this records.
#include "support/ulps.h"

#include <fstream>
#include <map>
#include <sstream>

namespace spool::test {
namespace {

using detail::concat;

struct Function {
  size_t arguments;
  Tensor (*call)(const Tensors& in);
  std::array<double, 3> single_limits, double_limits;  // for the value, and the first and second derivatives
};

#define OF_1(op) 1, [](const Tensors& in) { return op(in[0]); }
#define OF_2(op) 2, [](const Tensors& in) { return op(in[0], in[1]); }
#define OF_3(op) 3, [](const Tensors& in) { return op(in[0], in[1], in[2]); }

const std::map<std::string, Function> kFunctions{
    {"erf", {OF_1(erf), {4, 5, 5}, {4, 4, 5}}},
    {"erfc", {OF_1(erfc), {6, 5, 5}, {5, 5, 5}}},
    {"erfinv", {OF_1(erfinv), {6, 90, 200}, {4, 100, 300}}},
    {"ndtr", {OF_1(ndtr), {5, 4, 5}, {6, 5, 5}}},
    {"log_ndtr", {OF_1(log_ndtr), {5, 5, 4}, {6, 6, 50}}},
    {"logit", {OF_1(logit), {4, 4, 6}, {4, 4, 5}}},
    {"log1mexp", {OF_1(log1mexp), {4, 4, 5}, {4, 5, 5}}},
    {"xlogy", {OF_2(xlogy), {4, 4, 5}, {4, 4, 4}}},
    {"xlog1py", {OF_2(xlog1py), {4, 4, 5}, {5, 5, 5}}},
    {"logaddexp", {OF_2(logaddexp), {4, 5, 6}, {4, 5, 5}}},
    {"zeta", {OF_2(zeta), {4, 4, 4}, {6, 80, 70}}},
    {"log_rising_factorial", {OF_2(log_rising_factorial), {4, 4, 4}, {5, 5, 6}}},
    {"lbeta", {OF_2(lbeta), {4, 4, 4}, {20, 20, 6}}},
    {"mvlgamma", {1, [](const Tensors& in) { return mvlgamma(in[0], 3); }, {5, 5, 5}, {4, 4, 6}}},
    {"igamma", {OF_2(igamma), {4, 4, 4}, {80, 100, 4000}}},
    {"igammac", {OF_2(igammac), {4, 4, 4}, {60, 200, 20000}}},
    {"igammainv", {OF_2(igammainv), {4, 4, 30}, {40, 200, 600000}}},
    {"igammacinv", {OF_2(igammacinv), {4, 4, 100}, {40, 200, 1000000}}},
    {"betainc", {OF_3(betainc), {4, 4, 4}, {500, 300, 5000}}},
    {"betaincc", {OF_3(betaincc), {4, 4, 4}, {400, 500, 3000}}},
    {"betaincinv", {OF_3(betaincinv), {4, 4, 4}, {30, 200, 10000}}},
};

struct Table {
  std::map<size_t, Values> arguments;
  std::map<size_t, std::vector<Exact>> results;
};

std::map<std::pair<std::string, Dtype>, Table> read_tables() {
  std::map<std::pair<std::string, Dtype>, Table> tables;
  std::ifstream file(SPOOL_TESTS_DIR "/ops/special_values.txt");
  for (std::string line; std::getline(file, line);) {
    std::istringstream fields(line);
    std::string name;
    int bits = 0;
    if (!(fields >> name >> bits)) continue;
    Table& table = tables[{name, bits == 32 ? kFloat32 : kFloat64}];
    for (size_t k = 0; k < kFunctions.at(name).arguments; ++k) fields >> table.arguments[k].emplace_back();
    size_t column = 0;
    for (std::string field; fields >> field;) {
      char* end = nullptr;
      const long double value = std::strtold(field.c_str(), &end);
      table.results[column++].push_back({value, *end == ':' ? std::strtold(end + 1, nullptr) : value});
    }
  }
  return tables;
}

TEST(Accuracy, SpecialFunctions) {
  const auto tables = read_tables();
  ASSERT_EQ(tables.size(), 2 * kFunctions.size());
  for (const Device device : devices()) {
    for (const auto& [key, table] : tables) {
      const auto& [name, dtype] = key;
      const Function& function = kFunctions.at(name);
      Tensors in;
      for (const auto& [k, values] : table.arguments) in.push_back(leaf(vec(values, dtype).to(device)));
      const Tensor points = stack(in, 1);

      size_t column = 0;
      const auto check = [&, name = name, table = &table](const Tensor& found, size_t order, const std::string& by) {
        const double limit = (found.dtype() == kFloat32 ? function.single_limits : function.double_limits)[order];
        expect_within(concat(name, "-", order, "-", by), limit, points, found, table->results.at(column++));
      };
      const Tensor value = function.call(in);
      check(value, 0, "");
      Tensors slopes;
      for (size_t i = 0; i < in.size(); ++i) check(slopes.emplace_back(gradient(value, in[i])), 1, concat(i));
      for (size_t i = 0; i < in.size(); ++i) {
        for (size_t j = i; j < in.size(); ++j) {
          const auto second = [&](size_t first, size_t then) {
            const Tensor found = autograd::grad({sum(slopes[first])}, {in[then]}, {}, true, false, true)[0];
            check(found.defined() ? found : zeros_like(value), 2, concat(first, then));
          };
          second(i, j);
          if (i == j) continue;
          --column;
          second(j, i);
        }
      }
    }
  }
}

}  // namespace
}  // namespace spool::test
