// Writing in place on the tape.
#include <spool/core/observer.h>

#include "support/check.h"

#include <random>

namespace spool::test {
namespace {

/// A function of a [3, 4] tensor that writes through random views, and reads through views made before.
class WritingProgram {
 public:
  explicit WritingProgram(unsigned seed) : seed_(seed) {}

  Tensors operator()(const Tensors& in) const {
    std::mt19937 random(seed_);
    const Tensor& x = in[0];
    Tensors views{zeros({2, 3, 4}, x.options()), sin(x), x * 2};
    views.push_back(zeros({4, 6}, x.options()).slice(1, 0, 6, 2).t().detach());  // a base with gaps
    for (int step = 0; step < 14; ++step) {
      const Tensor target = view_of_one(views, random);
      Tensor source = random() % 2 == 0 ? x : view_of_one(views, random);
      if (source.sizes() != target.sizes()) source = mean(source);
      write(target, source, random);
      views.push_back(random() % 4 == 0 ? target.unsqueeze(0).expand_as(stack({target, target})) : target);
    }
    Tensor total = zeros({}, x.options());
    for (const Tensor& each : views) total += sum(sin(each.flatten() + arange(each.numel(), x.options())));
    return {total, views[0]};
  }

 private:
  static Tensor view_of_one(const Tensors& views, std::mt19937& random) {
    Tensor x = views[random() % views.size()];
    while (x.dim() > 0 && x.stride(0) == 0) x = x[0];
    for (auto count = random() % 3; count > 0 && x.dim() > 0; --count) {
      const auto axis = static_cast<int64_t>(random() % x.dim());
      const auto at = static_cast<int64_t>(random() % x.size(axis));
      const auto choice = random() % 5;
      if (choice == 0) x = x.select(axis, at);
      if (choice == 1) x = x.slice(axis, at, {}, 1 + at % 2);
      if (choice == 2) x = x.transpose(axis, -1);
      if (choice == 3 && x.dim() > 1) x = x.diagonal(0, 0, -1);
      if (choice == 4 && x.is_contiguous()) x = x.view({-1});
    }
    return x;
  }

  static void write(const Tensor& target, const Tensor& source, std::mt19937& random) {
    const std::array<std::function<void()>, 8> ways{
        [&] { target.copy_(source); },
        [&] { target.add_(source); },
        [&] { target.mul_(cos(source.clone())); },
        [&] { target.fill_(0.5); },
        [&] { target.tanh_(); },
        [&] { target.lerp_(source.clone(), 0.25); },
        [&] { target.masked_fill_(arange(target.numel(), target.device()).view(target.sizes()) % 2 == 0, 1); },
        [&] { target.sub_(source, 0.5).sin_(); }};
    ways.at(random() % ways.size())();
  }

  unsigned seed_;
};

Tensor writing_input(Device device = kCPU) { return leaf(cos(arange(12, kFloat64).view({3, 4})).to(device)); }

TEST(Writes, ThroughRandomViewsAgreeWithFiniteDifferences) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    const GradcheckReport report = gradcheck(WritingProgram(seed), {writing_input()}, {.order = 2});
    EXPECT_TRUE(report) << "seed " << seed << ": " << report;
  }
}

TEST(Writes, GiveTheSameUnderEveryTransformationAndOnEveryDevice) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    const ManyToManyFunction f = WritingProgram(seed);
    const auto derivatives = [](const ManyToManyFunction& g, Device device) {
      const Tensor x = writing_input(device);
      const Tensors out = g({x});
      const Tensor y = out[0] + sum(square(out[1]));
      const Tensor plain = autograd::grad({y}, {x}, {}, true)[0];
      const Tensor first = gradient(y, x);
      return cat({y.view({1}), plain.flatten(), gradient(first * first, x).flatten()}).cpu();
    };
    const auto second_of = [](const Tensors& all) { return Tensors{all[0][1], all[1][1]}; };
    const auto step = [&](const Tensors& carry, const Tensors& x) { return std::pair(carry, f(x)); };
    const Tensor expected = derivatives(f, kCPU);
    for (const Device device : devices()) {
      if (device.is_cuda() && seed > 0) continue;
      const std::array<ManyToManyFunction, 5> forms{
          f, record(f, {writing_input(device) * 0}), [&](const Tensors& x) { return checkpoint(f, x); },
          [&](const Tensors& x) {
            return second_of(vmap(f)({stack({x[0] * 2, x[0]})}));
          },
          [&](const Tensors& x) {
            return second_of(scan(step, {x[0]}, {stack({x[0] * 2, x[0]})}).second);
          }};
      for (const ManyToManyFunction& form : forms)
        EXPECT_TRUE(is_near(derivatives(form, device), expected, 1e-11)) << &form - forms.data();
    }
    const auto both = value_and_grad([&](const Tensors& x) { return f(x)[0]; });
    const Tensor x = writing_input().detach();
    EXPECT_TRUE(is_near(vmap(both)({stack({x * 2, x})})[1][1], both({x})[1], 1e-12));
    EXPECT_TRUE(is_near(record(both, {x * 2})({x})[1], both({x})[1], 1e-12));
  }
}

TEST(Writes, GoThroughTheRealAndComplexViews) {
  const auto f = [](const Tensors& in) {
    const Tensor z = complex(in[0][0], in[0][1]);
    const Tensor pairs = in[0].t().slice(1, 0, 2).clone();
    const Tensor before = imag(z);
    const Tensor numbers = view_as_complex(pairs);
    real(z).mul_(in[0][2]);
    z[1] *= z[2];
    numbers[0] = z[1] * 2;
    pairs[1] = before.slice(0, 0, 2);
    return Tensors{view_as_real(z * numbers), before * 1, pairs};
  };
  const GradcheckReport report = gradcheck(f, {writing_input()}, {.order = 2});
  EXPECT_TRUE(report) << report;
}

TEST(Writes, WhatWasOverwrittenHasAFinalZero) {
  const Tensor x = leaf(vec({0, 4}));
  const Tensor y = sqrt(x).clone();
  y[0] = 1;
  EXPECT_TRUE(has_values(gradient(y, x), {0, 0.25}));
}

TEST(Writes, TheGradientOfAnEarlierOrLaterStateIsWhole) {
  const Tensor x = leaf(vec({1, 2}));
  const Tensor y = x * 3;
  Values hooked;
  y.retain_grad();
  y.register_hook([&](const Tensor& g) { hooked = values_of(g); });
  y[0] = 7;
  EXPECT_TRUE(has_values(autograd::grad({sum(y * y)}, {y, x}, {}, true)[0], {14, 12}));
  sum(y * y).backward();
  EXPECT_TRUE(has_values(y.grad(), {14, 12}));
  EXPECT_EQ(hooked, Values({0, 12}));
}

TEST(Writes, ASumIn16BitsKeepsItsDigitsBetweenThem) {
  const Tensor x = leaf(ones({2}, kBFloat16));
  const Tensor y = x * 1;
  Tensor total = zeros({});
  for (int t = 0; t < 1024; ++t) {
    total = total + y[0].to(kFloat32);
    y[1] = 0;
  }
  EXPECT_TRUE(has_values(gradient(total, x), {1024, 0}));
}

TEST(Writes, ThatTheTapeCannotFollowAreErrors) {
  const Tensor x = leaf(vec({1, 2}));
  const Tensor y = x * 3;
  const auto without_grad = [&] {
    const NoGradGuard off;
    return y[0];
  };
  EXPECT_FAILS(without_grad().copy_(x[1]), "copy_", "NoGradGuard");
  EXPECT_FAILS(record([](const Tensors& in) { return in[0][0]; }, {y})({y})[0].mul_(2), "mul_", "by a graph");
  EXPECT_FAILS(record([&](const Tensors& in) { return y.add_(in[0]); }, {x}), "add_", "from outside");
  EXPECT_TRUE(has_values(y, {3, 6}));
  y.detach().add_(x);
  EXPECT_FAILS(y * 2, "write", "detach()");

  const nn::BatchNorm moved(2);
  const Tensor old_view = moved.running_mean[0];
  moved.to(kFloat64);
  EXPECT_FAILS(old_view.copy_(x[0]), "copy_", "loaded or moved");

  const Tensor saved = exp(x);
  saved.add_(1);
  EXPECT_FAILS(sum(saved).backward(), "backward", "changed in place");
  x.data().copy_(saved);  // a leaf may hold any values
  EXPECT_TRUE(has_values(gradient(x * 2, x), {2, 2}));
}

TEST(Writes, NeverReachALeafThroughAnArgumentOrAUsersOp) {
  const Tensor w = leaf(vec({1, 2}));
  const ManyToOneFunction doubles = [](const Tensors& in) { return sum(in[0].mul_(2)); };
  EXPECT_FAILS(value_and_grad(doubles)({w}), "mul_", "argument");
  EXPECT_FAILS(checkpoint(doubles, {w}), "mul_", "argument");
  const auto same = define_op(
      "same", [](const Tensors& in) { return in[0]; },
      [](const Tensors&, const Tensor&, const Tensor& g) { return Tensors{g.mul_(2)}; });
  EXPECT_FAILS(same({w}).mul_(2), "mul_", "user's op");
  EXPECT_TRUE(has_values(w, {1, 2}));
  EXPECT_TRUE(has_values(autograd::grad({sum((w * 1 + same({w})) * 3)}, {w})[0], {9, 9}));  // its gradient is its own
}

TEST(Writes, AViewThatIsBehindMayBeMappedAndScanned) {
  const Tensor x = leaf(vec({1, 2}));
  const auto behind = [&] {
    Tensor rows = zeros({4}, kFloat64).view({2, 2});
    rows[1] = x;
    return rows;
  };
  const auto squares = [](const Tensors& carry, const Tensors& row) {
    return std::pair(carry, Tensors{square(row[0])});
  };
  EXPECT_TRUE(has_values(vmap([](const Tensors& in) { return in[0] * 2; })({behind()})[0], {0, 0, 2, 4}));
  EXPECT_TRUE(has_values(gradient(scan(squares, {x}, {behind()}).second[0], x), {2, 4}));
  const auto through_pairs = [](const Tensors& in) {
    Tensor y = in[0] * 1;
    view_as_complex(y.slice(0, 0, 2)).mul_(2);
    return y;
  };
  EXPECT_FAILS(vmap(through_pairs)({ones({2, 3})}), "view_as_complex", "miss a write");
}

TEST(Writes, OfConstantsLeaveNoOldGradientOnAnAlias) {
  const Tensor x = leaf(vec({1}));
  const Tensor buffer = zeros({2, 1}, kFloat64);
  const Tensor row = buffer[0];
  for (int step = 0; step < 3; ++step) {
    buffer.detach_().zero_();
    EXPECT_TRUE(has_values(gradient(row.add_(x + x), x), {2}));
  }
  const Tensor y = x * 3;
  Tensor first;
  {
    const NoGradGuard off;
    first = y[0];
  }
  first.zero_();
  EXPECT_FAILS(y * 2, "write", "gradient is unknown");

  const Tensor frozen = leaf(vec({3, 4}));
  const Tensor old_view = frozen[0];
  frozen.requires_grad_(false)[0] = x[0];
  EXPECT_FAILS(old_view * 2, "write", "gradient is unknown");
}

TEST(Writes, KeepThePointerAndTheLayoutOfTheirTarget) {
  Tensor y = vec({1}).clone();
  const double* first = y.data_ptr<double>();
  y += leaf(vec({3}));
  EXPECT_EQ(*first, 4);
  Tensor turned = (leaf(ones({2, 3})) * 1).t();
  turned += 1;
  EXPECT_FALSE(turned.is_contiguous());
}

TEST(Writes, ToASavedValueLeakNothing) {
  const auto witness = std::make_shared<int>();
  {
    const Tensor y = leaf(vec({1, 2})) * 3;
    y.register_hook([witness](const Tensor& /*g*/) {});
    y.add_(y * y);
    y[0] = y[1] * y[0];
  }
  EXPECT_EQ(witness.use_count(), 1);
}

/// Counts the elements that kernels write.
struct WrittenElements : detail::Observer {
  void on_kernel(const detail::KernelCall& call, const Proceed& proceed) override {
    count += call.output().numel;
    proceed();
  }

  int64_t count = 0;
};

TEST(Writes, CostInProportionToTheirNumberAtEveryOrder) {
  const auto work = [](int64_t n) {
    const WrittenElements written;
    const Tensor x = leaf(ones({4}));
    const Tensor out = zeros({4, n});
    const Tensor rows = out.t();
    for (int64_t t = 1; t < n; ++t) {
      rows[t] = tanh(out.select(1, t - 1) + x);
      (rows[t] += x).mul_(x);
    }
    gradient(square(gradient(out * out, x)), x);
    return written.count;
  };
  EXPECT_LT(work(400), 5 * work(100));
  const auto mapped = [](int64_t n) {
    const WrittenElements written;
    vmap(value_and_grad([n](const Tensors& in) {
      const Tensor out = zeros({4, n});
      const indexing::Slice all;
      for (int64_t t = 1; t < n; ++t) out.index_put_({all, t}, out.index({all, t - 1}) + in[0]);
      return sum(out * out);
    }))({ones({2, 4})});
    return written.count;
  };
  EXPECT_LT(mapped(400), 5 * mapped(100));
}

}  // namespace
}  // namespace spool::test
