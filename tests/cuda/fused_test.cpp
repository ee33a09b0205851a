// The GPU's row kernels and list kernels, against the CPU in float64.
#include "cuda/against_cpu.h"

namespace spool::test {
namespace {

using GpuKernels = GpuTest;

/// Rows of either side of a pack, of a member's share, of a warp's and of a block's.
const std::vector<Sizes> kRows{{1, 1}, {3, 4}, {70, 15}, {5, 17}, {9, 512}, {3, 516}, {2, 4096}, {2, 4100}, {1, 9001}};

TEST_F(GpuKernels, SoftmaxAlongAnyAxis) {
  for (const Dtype dtype : kFloats) {
    for (const Sizes& sizes : kRows) {
      const Tensor x = (3 * randn(sizes) + linspace(0, 4, sizes[1])).to(dtype);
      expect_as_on_cpu([](const Tensors& in) { return softmax(in[0], 1); }, {x});
      expect_as_on_cpu([](const Tensors& in) { return log_softmax(in[0], 1); }, {x / 16});
    }
    for (const int64_t axis : {0, 1})
      expect_as_on_cpu([&](const Tensors& in) { return softmax(in[0], axis); }, {randn({3, 150, 5}, dtype)});
  }
}

TEST_F(GpuKernels, SoftmaxOfAFewLongRowsIsComposed) {
  const Tensor x = randn({1, 300000});
  EXPECT_TRUE(is_near(log_softmax(x.cuda(), 1), log_softmax(x, 1), 1e-6));
}

TEST_F(GpuKernels, SoftmaxKeepsHiddenAndSureClasses) {
  const Tensor x = full({2, 5000}, -kInf);
  x[0][4500] = 0;
  x[0][7] = -30;
  const Tensor y = log_softmax(x.cuda(), 1).cpu();
  EXPECT_TRUE(has_values(y[0].index({tensor({0, 7, 4500})}), {-kInf, -30, -std::exp(-30)}, 1e-6));
  EXPECT_TRUE(all(isnan(y[1])).item<bool>());
  x[0][9] = kNan;
  EXPECT_TRUE(all(isnan(softmax(x.cuda(), 1))).item<bool>());
}

TEST_F(GpuKernels, CrossEntropyWithEveryOption) {
  for (const Dtype dtype : kFloats) {
    int trial = 0;
    for (const Sizes& sizes : {Sizes{7}, Sizes{300, 3}, Sizes{5, 516}, Sizes{3, 4099}, Sizes{2, 5, 3, 7}}) {
      for (const int64_t reduction : {Reduction::None, Reduction::Mean, Reduction::Sum}) {
        const int64_t axis = sizes.size() > 1 ? 1 : 0;
        Sizes label_sizes = sizes;
        label_sizes.erase(label_sizes.begin() + axis);
        const int option = trial++ % 4;
        const Tensor weight = option == 1 ? (rand({sizes[axis]}) + 0.5).to(dtype) : Tensor();
        const auto loss = [&](const Tensors& in) {
          return cross_entropy_loss(in[0], in[1], weight.defined() ? weight.to(in[0].options()) : weight, reduction,
                                    sizes.size() > 1 ? 1 : -100, option == 2 ? 0.25 : 0);
        };
        const Tensors inputs{2 * randn(sizes, dtype), randint(sizes[axis], label_sizes)};
        expect_as_on_cpu(loss, inputs);
        if (dtype == kFloat64) expect_as_on_cpu(loss, inputs, 2);
      }
    }
  }
}

TEST_F(GpuKernels, CrossEntropyOfSureAndIgnoredRows) {
  const Tensor x = leaf(reshape(tensor({40.0, 0.0, -kInf, kNan, 1.0, kInf}), {2, 3}).cuda());
  const Tensor loss = cross_entropy_loss(x, tensor({0, -100}, kCUDA));
  loss.backward();
  EXPECT_TRUE(has_values(loss, {std::exp(-40)}, 1e-6));
  EXPECT_TRUE(has_values(x.grad(), {-std::exp(-40), std::exp(-40), 0, 0, 0, 0}, 1e-6));
}

TEST_F(GpuKernels, LayerNormWithAnyParameters) {
  for (const Dtype dtype : kFloats) {
    std::vector<Sizes> shapes = kRows;
    shapes.push_back({1100, 8});  // so that the parameters' sums have segments
    for (const Sizes& sizes : shapes) {
      const int64_t width = sizes[1];
      const Tensors inputs{(randn(sizes) + 9).to(dtype), randn({width}, dtype), randn({width}, dtype)};
      expect_as_on_cpu([&](const Tensors& in) { return layer_norm(in[0], width, in[1], in[2], 0.1); }, inputs);
    }
    const Tensor x = randn({5, 12}, dtype);
    const int order = dtype == kFloat64 ? 2 : 1;
    expect_as_on_cpu([](const Tensors& in) { return layer_norm(in[0], 12); }, {x}, order);
    expect_as_on_cpu([](const Tensors& in) { return layer_norm(in[0], 12, {}, in[1]); },
                     {x, randn({12}, promote_types(dtype, kFloat32))}, order);
  }
}

TEST_F(GpuKernels, NormsAtAnyScaleAndOffset) {
  const Tensor noise = randn({2, 5000}, kFloat64);
  for (const Tensor& rows : {noise * 1e37, noise * 1e-40, noise + 1e6, noise * 0 + 3e38, noise * 0 + 0.1,
                             noise * (1 + 1e20 * (arange(5000) == 4992))}) {
    const Tensor x = rows.to(kFloat32);
    for (const double eps : {1e-5, 0.0}) {
      const Tensor expected = layer_norm(x.to(kFloat64), 5000, {}, {}, eps).to(kFloat32);
      EXPECT_TRUE(is_near(layer_norm(x.cuda(), 5000, {}, {}, eps), expected, 1e-6)) << eps;
      EXPECT_TRUE(is_near(batch_norm(x.cuda().t(), {}, {}, {}, {}, true, 0.1, eps).t(), expected, 1e-6)) << eps;
    }
  }
}

TEST_F(GpuKernels, BatchNormTrainsAndEvaluates) {
  for (const Dtype dtype : kFloats) {
    for (const Sizes& sizes :
         {Sizes{9, 3}, Sizes{1100, 2}, Sizes{1, 3, 5}, Sizes{3, 5, 7, 7}, Sizes{6, 2, 3, 4}, Sizes{9, 1, 4000}}) {
      const int64_t channels = sizes[1];
      const Tensors inputs{(2 * randn(sizes) + 5).to(dtype), randn({channels}, dtype), randn({channels}, dtype)};
      for (const bool is_training : {true, false}) {
        Tensors running;
        const auto f = [&](const Tensors& in) {
          for (const double value : {4, 3})
            running.push_back(full({channels}, value, in[0].options().dtype(detail::compute_dtype(in[0].dtype()))));
          return batch_norm(in[0], in[1], in[2], running.end()[-2], running.back(), is_training, 0.25, 0.1);
        };
        expect_as_on_cpu(f, inputs);
        for (const size_t k : {0, 1})
          EXPECT_TRUE(is_near(running[4 + k].to(kFloat64), running[k], tolerance_of(dtype)));
        if (dtype == kFloat64 && is_training) expect_as_on_cpu(f, inputs, 2);
      }
    }
  }
}

TEST_F(GpuKernels, BatchNormMayRunAgainBeforeBackward) {
  const auto run = [](Device device) {
    manual_seed(1);
    nn::BatchNorm norm(3);
    norm.to(device);
    const Tensor x = leaf(rand({6, 3}, device));
    norm.eval();
    const Tensor before = norm(x);
    norm.train();
    const Tensor y = before + norm(x) * x + norm(square(x)) * x;
    return cat({flatten(gradient(y, x)), flatten(autograd::grad({sum(y)}, {x})[0]), norm.running_var});
  };
  EXPECT_TRUE(is_near(run(kCUDA), run(kCPU), 2e-6));
}

/// Some are not aligned, one is not dense, one is empty, and two overlap.
Tensors awkward_parameters(Dtype dtype, Device device, int count) {
  const TensorOptions options = TensorOptions(dtype).device(device);
  const Tensor flat = rand({40}, options);
  Tensors all{rand({5000}, options), rand({3, 4}, options).t(), rand({0}, options), narrow(flat, 0, 1, 9),
              narrow(flat, 0, count < 10 ? 8 : 10, 30)};
  while (std::ssize(all) < count) all.push_back(rand({std::ssize(all) % 7}, options));
  for (Tensor& each : all) each = each.detach().requires_grad_();
  return all;
}

TEST_F(GpuKernels, OptimizersAndClippingTakeWholeLists) {
  for (const Dtype dtype : {kBFloat16, kFloat32, kFloat64}) {
    for (const int count : {6, 300}) {
      const auto train = [&](Device device) {
        manual_seed(3);
        const Tensors parameters = awkward_parameters(dtype, device, count);
        optim::AdamW adam(parameters, 0.1);
        optim::SGD plain(parameters, 0.5);
        optim::SGD heavy(parameters, optim::SGDOptions(0.5).momentum(0.9).dampening(0.1));
        Tensors results;
        for (int step = 0; step < 2; ++step) {
          for (const Tensor& each : parameters) each.mutable_grad() = rand(each.sizes(), each.options());
          results.push_back(reshape(clip_gradients_(parameters, 20 + 100 * step), {1}).to(dtype) / 50);
          for (optim::Optimizer* each : std::array<optim::Optimizer*, 3>{&adam, &plain, &heavy}) each->step();
          parameters[0].detach()[3] = 7;  // which a master must follow
        }
        adam.step();
        results.push_back(parameters_to_vector(parameters));
        return cat(results);
      };
      EXPECT_TRUE(is_near(train(kCUDA), train(kCPU), tolerance_of(dtype) / 4)) << dtype << count;
    }
  }
}

TEST_F(GpuKernels, TheJointNormHoldsAtAnyScale) {
  for (const auto& [dtype, size] :
       {std::pair(kFloat32, 1e37), {kFloat32, 1e-37}, {kFloat64, 1e300}, {kFloat32, kInf}}) {
    const Tensors parameters{leaf(zeros({9000}, dtype).cuda()), leaf(zeros({1000}, kFloat32).cuda())};
    parameters[0].mutable_grad() = full_like(parameters[0], size);
    parameters[1].mutable_grad() = zeros_like(parameters[1]);
    EXPECT_TRUE(has_values(clip_gradients_(parameters, 1), {size * std::sqrt(9000)}, 1e-6));
  }
}

TEST_F(GpuKernels, SumsOfFloatsKeepTheDigitsOfDoubles) {
  for (const int64_t count : {5, 70000}) {
    const Tensor small = rand({count, 3});
    const Tensor large = 4096 * randn({count, 3});
    const Tensor huge = full({count, 3}, 3e38);
    for (const Tensor& x : {cat({large, small, -large}), cat({huge, huge, -huge}), full({count, 3}, 0.1)}) {
      for (const Tensor& rows : {x, contiguous(x.t()).t()})
        EXPECT_TRUE(has_values(mean(rows.cuda(), 0), values_of(mean(x.to(kFloat64), 0)), 0x1p-23));
    }
    const Tensor there_and_back = cat({huge, -huge}).select(1, 0).cuda();
    EXPECT_TRUE(has_values(cumsum(there_and_back, 0)[-2], {3e38F}));
  }
}

}  // namespace
}  // namespace spool::test
