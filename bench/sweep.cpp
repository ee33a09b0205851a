// Each op, forward and backward, at several sizes, layouts and dtypes, and then layers at everyday shapes. It is built
// against Spool and against LibTorch, and sweep.py compares the two.
//
//   sweep PATTERN SCALE   prints "name microseconds checksum" for each case, with SCALE times the first axis
#ifdef SPOOL_BENCH_LIBTORCH
#include <torch/torch.h>
namespace lib = torch;
namespace special_functions = torch::special;
#else
#include <spool/spool.h>
namespace lib = spool;
namespace special_functions = spool;
#endif

#include <chrono>
#include <cstdio>
#include <functional>
#include <regex>

namespace {

using namespace lib;

using Sizes = std::vector<int64_t>;
using List = std::vector<Tensor>;
using Operation = Tensor (*)(const List&);

struct Named {
  const char* name;
  Operation run;
  int inputs = 1;
};

#define X in[0]
#define Y in[1]
#define Z in[2]
#define OP(name, inputs, ...)                                          \
  {                                                                    \
    name, [](const List& in) -> Tensor { return __VA_ARGS__; }, inputs \
  }
#define ONE(f) OP(#f, 1, f(X))
#define TWO(f) OP(#f, 2, f(X, Y))
#define ALONG(f) OP(#f "_0", 1, f(X, 0)), OP(#f "_1", 1, f(X, 1))
#define FIRST_ALONG(f) OP(#f "_0", 1, std::get<0>(f(X, 0))), OP(#f "_1", 1, std::get<0>(f(X, 1)))

/// A position for each row, with some repeats.
Tensor rows_of(const Tensor& x) {
  return remainder(lib::arange(x.size(0)) * 37 + 11, std::max<int64_t>(x.size(0) - 3, 1));
}
Tensor columns_of(const Tensor& x) { return remainder(lib::arange(x.size(1)) * 37, x.size(1)).expand(x.sizes()); }

// Their inputs are matrices of one shape, between 0.05 and 0.95.
// clang-format off
const std::vector<Named> kOps = {
    ONE(neg), ONE(abs), ONE(sign), ONE(floor), ONE(round), ONE(trunc), ONE(reciprocal), ONE(square), ONE(sqrt), ONE(rsqrt),
    ONE(exp), ONE(exp2), ONE(expm1), ONE(log), ONE(log1p), ONE(log2), ONE(log10), ONE(sin), ONE(cos), ONE(tan), ONE(asin),
    ONE(acos), ONE(atan), ONE(sinh), ONE(cosh), ONE(tanh), ONE(asinh), ONE(atanh), ONE(erf), ONE(erfc), ONE(erfinv),
    ONE(logit), ONE(lgamma), ONE(digamma), OP("polygamma", 1, polygamma(2, X)), OP("ndtr", 1, special_functions::ndtr(X)),
    ONE(sigmoid), ONE(relu), ONE(relu6), ONE(leaky_relu), ONE(silu), ONE(gelu), OP("gelu_tanh", 1, gelu(X, "tanh")), ONE(elu),
    ONE(selu), ONE(mish), ONE(softplus), ONE(log_sigmoid), ONE(hardtanh), ONE(hardsigmoid), ONE(hardswish), OP("glu", 1, glu(X, 1)),
    OP("clamp", 1, clamp(X, 0.2, 0.7)), OP("cube", 1, pow(X, 3)), OP("power", 1, pow(X, 1.7)), OP("scale", 1, X * 3),
    ONE(nan_to_num), OP("cast", 1, X.to(X.scalar_type() == kFloat32 ? kFloat64 : kFloat32)),
    TWO(add), TWO(sub), TWO(mul), TWO(div), TWO(pow), TWO(minimum), TWO(atan2), TWO(hypot), TWO(xlogy), TWO(logaddexp),
    TWO(remainder), TWO(fmod), OP("lerp", 3, lerp(X, Y, Z)), OP("where", 2, where(X > 0.5, X, Y)),
    OP("masked_fill", 1, X.masked_fill(X > 0.5, 0)), OP("add_row", 2, X + Y[0]), OP("mul_column", 2, X * Y.slice(1, 0, 1)),
    ONE(sum), ONE(mean), ONE(max), ONE(var), ONE(norm), ONE(median), ALONG(sum), ALONG(mean), ALONG(amax), OP("prod_1", 1, prod(X / 50 + 0.99, 1)),
    OP("var_0", 1, var(X, Sizes{0})), OP("var_1", 1, var(X, Sizes{1})), OP("norm_1", 1, norm(X, 2, Sizes{1})), ALONG(logsumexp), ALONG(softmax), ALONG(log_softmax),
    ALONG(cumsum), ALONG(logcumsumexp), OP("cumprod_0", 1, cumprod(X / 50 + 0.99, 0)), OP("cumprod_1", 1, cumprod(X / 50 + 0.99, 1)),
    FIRST_ALONG(max), FIRST_ALONG(cummax), FIRST_ALONG(median), OP("sort", 1, std::get<0>(sort(X, 1))), OP("topk", 1, std::get<0>(topk(X, 5))),
    ONE(clone), OP("transpose", 1, X.t().contiguous()), OP("flip", 1, flip(X, Sizes{1})), OP("roll", 1, roll(X, 3, 1)), ONE(tril),
    OP("diagonal", 1, diagonal(X)), OP("slice", 1, X.slice(1, 1, -1) * 2), OP("repeat", 1, X.repeat({2, 1})),
    OP("repeat_interleave", 1, repeat_interleave(X, 2, 1)), OP("pad", 1, constant_pad_nd(X, {1, 1})),
    OP("cat_0", 2, cat(in, 0)), OP("cat_1", 2, cat(in, 1)), OP("stack_last", 2, stack(in, 2)),
    OP("index_select", 1, index_select(X, 0, rows_of(X))), OP("embedding", 1, embedding(X, rows_of(X))),
    OP("gather", 1, gather(X, 1, columns_of(X))), OP("scatter_add", 2, scatter_add(X, 1, columns_of(X), Y)),
    OP("index_add", 2, index_add(X, 0, rows_of(X), Y)), OP("masked_select", 1, masked_select(X, X > 0.5)),
    TWO(mse_loss), TWO(l1_loss), TWO(huber_loss), OP("binary_cross_entropy", 2, binary_cross_entropy(X, Y.detach())),
    OP("with_logits", 2, binary_cross_entropy_with_logits(X, Y.detach())), OP("cosine_similarity", 2, cosine_similarity(X, Y)),
    OP("cross_entropy", 1, cross_entropy_loss(X, remainder(rows_of(X), X.size(1)))),
    OP("layer_norm", 3, layer_norm(X, Sizes{X.size(1)}, Y[0], Z[0])), OP("mv", 2, mv(X, Y[0])),
};
// clang-format on

struct Layer {
  std::string name;
  std::vector<Sizes> inputs;
  std::function<Tensor(const List&)> run;
  Dtype dtype = kFloat32;
};

std::string text_of(const Sizes& sizes) {
  std::string text;
  for (const int64_t size : sizes) text += (text.empty() ? "" : "x") + std::to_string(size);
  return text;
}

void add_image_layers(std::vector<Layer>& all) {
  // Channels in and out, the side, the kernel, the stride and the groups.
  for (const Sizes& c : std::vector<Sizes>{{3, 32, 96, 3, 2, 1},
                                           {3, 64, 64, 7, 2, 1},
                                           {32, 32, 32, 3, 1, 1},
                                           {64, 128, 16, 3, 2, 1},
                                           {192, 192, 6, 3, 1, 1},
                                           {384, 384, 3, 3, 1, 1},
                                           {96, 384, 14, 1, 1, 1},
                                           {640, 160, 7, 1, 1, 1},
                                           {144, 144, 28, 3, 1, 144},
                                           {240, 240, 14, 5, 2, 240},
                                           {128, 128, 12, 3, 1, 8}}) {
    all.push_back({"conv2d/" + text_of(c),
                   {{12, c[0], c[2], c[2]}, {c[1], c[0] / c[5], c[3], c[3]}},
                   [c](const List& in) { return conv2d(X, Y, Tensor(), c[4], c[3] / 2, 1, c[5]); }});
  }
  all.push_back({"conv1d", {{16, 64, 500}, {96, 64, 5}}, [](const List& in) { return conv1d(X, Y); }});
  all.push_back({"conv_transpose2d", {{12, 96, 10, 10}, {96, 48, 4, 4}}, [](const List& in) {
                   return conv_transpose2d(X, Y, Tensor(), 2, 1);
                 }});
  const std::vector<Named> layers{
      OP("batch_norm", 3, batch_norm(X, Y, Z, Tensor(), Tensor(), true, 0.1, 1e-5, false)),
      OP("group_norm", 3, group_norm(X, 8, Y, Z)),
      OP("max_pool2d", 1, max_pool2d(X, 3, 2, 1)),
      OP("avg_pool2d", 1, avg_pool2d(X, 2)),
      OP("global_pool", 1, adaptive_avg_pool2d(X, {1, 1})),
      OP("upsample_nearest2d", 1, upsample_nearest2d(X, {2 * X.size(2), 2 * X.size(3)})),
      OP("upsample_bilinear2d", 1, upsample_bilinear2d(X, {2 * X.size(2), 2 * X.size(3)}, false)),
      OP("reflection_pad2d", 1, reflection_pad2d(X, {1, 1, 1, 1})),
  };
  for (const auto& [name, run, inputs] : layers) {
    for (const Sizes& shape : std::vector<Sizes>{{12, 32, 48, 48}, {24, 384, 6, 6}}) {
      all.push_back({name + ("/" + text_of(shape)), {shape, {shape[1]}, {shape[1]}}, run});
      all.back().inputs.resize(inputs);
    }
  }
}

Tensor positive_definite(const Tensor& a) {
  return (a + a.transpose(-1, -2)) / a.size(-1) + lib::eye(a.size(-1), a.scalar_type());
}

void add_matrix_layers(std::vector<Layer>& all) {
  for (const Sizes& s :
       std::vector<Sizes>{{1, 768, 768}, {12, 768, 2048}, {200, 300, 100}, {640, 384, 1536}, {5000, 24, 6}}) {
    for (const Dtype dtype : {kFloat32, kFloat64, kBFloat16})
      all.push_back({"linear/" + text_of(s),
                     {{s[0], s[1]}, {s[2], s[1]}, {s[2]}},
                     [](const List& in) { return linear(X, Y, Z); },
                     dtype});
  }
  for (const Sizes& s : std::vector<Sizes>{{48, 96, 32}, {2000, 6, 6}})
    all.push_back({"bmm/" + text_of(s), {s, {s[0], s[2], s[1]}}, [](const List& in) { return bmm(X, Y); }});
  for (const Sizes& s : std::vector<Sizes>{{8, 6, 1, 700}, {8, 6, 96, 96}, {2, 6, 400, 400}}) {
    const Sizes keys{s[0], s[1], s[3], 48};
    all.push_back({"attention/" + text_of(s), {{s[0], s[1], s[2], 48}, keys, keys}, [](const List& in) {
                     return scaled_dot_product_attention(X, Y, Z);
                   }});
  }
  all.push_back({"cdist", {{400, 24}, {300, 24}}, [](const List& in) { return cdist(X, Y); }});
  const std::vector<Named> factorisations{
      OP("cholesky", 1, linalg_cholesky(positive_definite(X))),
      OP("inv", 1, linalg_inv(positive_definite(X))),
      OP("solve", 1, linalg_solve(positive_definite(X), X.slice(-1, 0, 3))),
      OP("slogdet", 1, std::get<1>(linalg_slogdet(positive_definite(X)))),
      OP("eigvalsh", 1, linalg_eigvalsh(positive_definite(X))),
      OP("svdvals", 1, linalg_svdvals(X + lib::eye(X.size(-1), X.scalar_type()))),  // a singular one has no gradient
      OP("qr", 1, square(std::get<1>(linalg_qr(positive_definite(X))))),
      OP("matrix_exp", 1, matrix_exp(X / X.size(-1))),
  };
  for (const Named& each : factorisations) {
    for (const Sizes& shape : std::vector<Sizes>{{500, 5, 5}, {16, 40, 40}, {1, 300, 300}})
      all.push_back({each.name + ("/" + text_of(shape)), {shape}, each.run, kFloat64});
  }
}

std::vector<Layer> all_cases() {
  std::vector<Layer> all;
  for (const auto& [name, run, inputs] : kOps) {
    const auto add = [&, name = name, run = run, count = inputs](const Sizes& shape, Dtype dtype, bool is_transposed) {
      const auto turned = [run](List in) {
        for (Tensor& x : in) x = x.t();
        return run(in);
      };
      all.push_back(
          {name + ("/" + text_of(shape)) + (is_transposed ? "t" : ""), std::vector(count, shape), run, dtype});
      if (is_transposed) all.back().run = turned;
    };
    for (const Sizes& shape : std::vector<Sizes>{{24, 40}, {600, 800}, {20000, 10}}) add(shape, kFloat32, false);
    add({600, 800}, kFloat32, true);
    for (const Dtype dtype : {kFloat64, kBFloat16}) add({300, 400}, dtype, false);
  }
  add_image_layers(all);
  add_matrix_layers(all);
  for (Layer& each : all) each.name += each.dtype == kFloat32 ? "/f32" : each.dtype == kFloat64 ? "/f64" : "/bf16";
  return all;
}

/// The same numbers for both libraries.
Tensor scattered(const Sizes& shape, Dtype dtype, int64_t seed) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  const Tensor i = lib::arange(count) + 1000 * seed;
  return (0.05 + 0.9 * remainder(i * i * 31 + i * 7919, 1000003).to(kFloat64) / 1000003).reshape(shape).to(dtype);
}

void measure(const Layer& layer, int64_t scale) {
  List inputs;
  for (Sizes shape : layer.inputs) {
    if (shape.size() == layer.inputs[0].size() && shape[0] == layer.inputs[0][0]) shape[0] *= scale;
    inputs.push_back(scattered(shape, layer.dtype, std::ssize(inputs)).requires_grad_());
  }
  const Tensor sample = layer.run(inputs);
  const Tensor seed = scattered(sample.sizes().vec(), sample.scalar_type(), 9);
  const auto step = [&] {
    for (Tensor& x : inputs) x.mutable_grad() = Tensor();
    layer.run(inputs).backward(seed);
    return inputs[0].grad();
  };
  const auto size = [](const Tensor& x) { return x.defined() ? sum(abs(x.detach().to(kFloat64))).item<double>() : 0; };
  const double checksum = size(sample) + size(step());

  using Clock = std::chrono::steady_clock;
  const auto end = Clock::now() + std::chrono::milliseconds(12);
  double best = INFINITY;
  for (int round = 0; round < 2 || Clock::now() < end; ++round) {
    const auto start = Clock::now();
    step();
    best = std::min(best, std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  }
  std::printf("%s %.2f %.9g\n", layer.name.c_str(), best, checksum);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::regex pattern(argc > 1 ? argv[1] : ".");
  for (const Layer& layer : all_cases()) {
    try {
      if (std::regex_search(layer.name, pattern)) measure(layer, argc > 2 ? std::stoi(argv[2]) : 1);
    } catch (const std::exception& error) {  // such as a dtype that one of the two lacks
      std::fprintf(stderr, "%s: %.100s\n", layer.name.c_str(), error.what());
    }
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "sweep: %s\n", error.what());
  return 1;
}
