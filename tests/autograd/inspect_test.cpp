// to_dot, the anomaly guard and the profiler.
#include "support/check.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

namespace spool::test {
namespace {

using ::testing::IsSubstring;

/// An op whose name would break out of any quotes that were not escaped.
Tensor awkward(const Tensor& x) {
  return define_op(
      "a\"b\\N&lt;\n\xff\xc3\xa9", [](const Tensors& in) { return in[0] * 2; },
      [](const Tensors&, const Tensor&, const Tensor& g) { return Tensors{g * 2}; })({x});
}

TEST(Dot, ShowsOpsShapesNamesAndSavedBytes) {
  const Tensor x = leaf(ones({20, 30}));
  const Tensor y = exp(x);
  const Tensor loss = sum(y * y);
  const std::string text = to_dot(loss, {{"x", x}, {"y", y}});
  for (const char* part : {R"("x\nfloat32 [20, 30]")", R"("y = exp\nfloat32 [20, 30]\nsaves 2.4 kB")",
                           R"("sum\nfloat32 []")", "n3 -> n2;", "2.4 kB saved in all"}) {
    EXPECT_PRED_FORMAT2(IsSubstring, part, text);
  }
  loss.backward();
  EXPECT_PRED_FORMAT2(IsSubstring, "0 B saved in all", to_dot({loss, y}));
  EXPECT_PRED_FORMAT2(IsSubstring, "\"a\\\"b\\\\N&amp;lt;\\n\xef\xbf\xbd\xc3\xa9\\n", to_dot(awkward(x)));
  EXPECT_FAILS(to_dot(ones({1})), "to_dot", "not on the tape");
}

TEST(Anomaly, TheFirstBadValueForwardNamesItsOp) {
  for (const Device device : devices()) {
    const Tensor x = vec({1, -1, 0}).to(device);
    const Tensor given = vec({kNan}).to(device);
    const AnomalyGuard guard;
    EXPECT_FAILS(exp(log(x)), "log", "nan at element 1; the inputs are float64 [3]");
    EXPECT_FAILS(2 / x, "div", "inf at element 2; the inputs are 2, float64 [3]");
    EXPECT_FAILS(mse_loss(x * 1e200, x), "mse_loss", "the result of its mul has inf");
    EXPECT_FAILS(given + x, "add", "float64 [1] (which had nan at element 0 already), float64 [3]");
    EXPECT_NO_THROW(clamp(logsumexp(x * 1e4, 0), 0));
  }
  EXPECT_NO_THROW(log(vec({-1})));
  const AnomalyGuard lenient({.allow_infinity = true});
  EXPECT_FAILS(log(vec({0})) * 0, "mul", "nan at element 0");
}

TEST(Anomaly, TheFirstBadGradientNamesItsOp) {
  const Tensor x = leaf(vec({4, 0}));
  const Tensor loss = sum(checkpoint([](const Tensors& in) { return sin(sqrt(in[0] * 2)); }, {x}));
  const AnomalyGuard guard;
  EXPECT_FAILS(loss.backward(), "sqrt",
               "backward pass, the gradient of input 0 has inf at element 1; the inputs are float64 [2]");
  EXPECT_FALSE(x.grad().defined());
  std::thread([] { EXPECT_NO_THROW(log(vec({0}))); }).join();
}

TEST(Profiler, CountsCallsAndBytesByOp) {
  const Tensor x = leaf(ones({1000}));
  optim::SGD sgd({x}, 0.1);
  Profiler profiler;
  for (int i = 0; i < 3; ++i) sum(softmax(digamma(x), 0)).backward();
  sgd.step();
  profiler.stop();
  digamma(x);

  std::map<std::string, std::pair<int64_t, int64_t>> found;
  for (const Profiler::Row& row : profiler.rows())
    found[row.op + (row.is_backward ? "'" : "")] = {row.calls, row.bytes};
  EXPECT_EQ(found["digamma"], std::pair(int64_t{3}, int64_t{24000}));
  EXPECT_EQ(found["digamma'"], std::pair(int64_t{3}, int64_t{36000}));
  EXPECT_EQ(found["SGD"].first, 1);
  EXPECT_FALSE(found.contains("digamma_grad") || found.contains("log1p"));
  EXPECT_PRED_FORMAT2(IsSubstring, "3    36.0 kB  digamma (backward)\n", detail::concat(profiler));
}

TEST(Profiler, WritesATraceInWhichNamesStayText) {
  const Profiler profiler;
  awkward(ones({1}));
  const std::string path = detail::concat(::testing::TempDir(), "spool-trace-", getpid());
  profiler.save_trace(path);
  const std::string text = detail::concat(std::ifstream(path).rdbuf());
  std::filesystem::remove(path);
  EXPECT_PRED_FORMAT2(IsSubstring, "{\"name\": \"a\\\"b\\\\N&lt;\\u000a\xef\xbf\xbd\xc3\xa9\", \"ph\": \"X\"", text);
  EXPECT_PRED_FORMAT2(IsSubstring, "{\"name\": \"mul\"", text);
  EXPECT_FAILS(profiler.save_trace(path + "/x"), "save_trace", "/x cannot be written");
}

}  // namespace
}  // namespace spool::test
