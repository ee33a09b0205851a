#!/usr/bin/env python3
"""The kernels of workloads.cpp under jax.jit or PaddlePaddle, reported as Google Benchmark would, for compare.py."""

import argparse
import json
import re
import time
from collections.abc import Callable
from typing import Any

Input = tuple[tuple[int, ...], float, float]  # shape, low and high
Function = Callable[..., Any]

LONG, SQUARE, BLOCK = (1 << 20,), (1024, 1024), (256, 64, 64)
POSITIVE: Input = (LONG, 0.05, 20)
INPUTS: dict[str, list[Input]] = {
    **{name: [POSITIVE] for name in ["lgamma", "digamma", "polygamma3", "gamma_draws"]},
    **{name: [(LONG, -3, 3)] for name in ["erf", "erfc"]},
    **{name: [(LONG, -5, 5)] for name in ["ndtr", "log_ndtr"]},
    **{name: [POSITIVE, POSITIVE] for name in ["xlogy", "xlog1py", "logaddexp"]},
    **{name: [(LONG, 0.5, 20), POSITIVE] for name in ["igamma", "igammac"]},
    **{f"cumprod_{name}": [(SQUARE, 0.98, 1.02)] for name in ["inner", "outer", "zeros"]},
    "erfinv": [(LONG, -0.999, 0.999)],
    "logit": [(LONG, 0.001, 0.999)],
    "mvlgamma": [(LONG, 1.5, 20)],
    "zeta": [(LONG, 0.5, 20), (LONG, 1.1, 8)],
    "cumprod_one_row": [(LONG, 0.999, 1.001)],
    "diagonal": [((64, 128, 128), 0, 1)],
    "lerp_full": [(BLOCK, 0, 1), (BLOCK, 1, 2), (BLOCK, 0, 1)],
    "lerp_broadcast": [(BLOCK, 0, 1), (BLOCK, 1, 2), ((64, 1), 0, 1)],
    "softmax": [((1024, 1000), -5, 5)],
    "matmul": [((512, 512), -1, 1)] * 2,
}
FIXED_SHAPE = {"zeta", "igamma", "igammac"}  # their last input here has no gradient, as in LibTorch


def jax_step(name: str, dtype: str) -> Function | None:
    import jax
    from jax.scipy import special

    jax.config.update("jax_enable_x64", True)
    keys = iter(jax.random.split(jax.random.key(1), 8))
    key = next(keys)
    functions: dict[str, Function] = {
        "lgamma": special.gammaln,
        "polygamma3": lambda x: special.polygamma(3, x),
        "mvlgamma": lambda x: special.multigammaln(x, 3),
        "logaddexp": jax.numpy.logaddexp,
        "zeta": lambda q, s: special.zeta(s, q),
        "igamma": lambda x, a: special.gammainc(a, x),
        "igammac": lambda x, a: special.gammaincc(a, x),
        "gamma_draws": lambda a: jax.random.gamma(key, a, dtype=dtype),
        **{f"cumprod_{rows}": lambda x: jax.numpy.cumprod(x, 1) for rows in ["inner", "zeros"]},
        **{f"cumprod_{rows}": lambda x: jax.numpy.cumprod(x, 0) for rows in ["outer", "one_row"]},
        "diagonal": lambda x: jax.numpy.diagonal(x, 1, 1, 2),
        "lerp_full": lambda a, b, w: a + w * (b - a),
        "lerp_broadcast": lambda a, b, w: a + w * (b - a),
        "softmax": jax.nn.softmax,
        "matmul": jax.numpy.matmul,
    }
    function = functions.get(name) or getattr(special, name)

    def uniform(shape: tuple[int, ...], low: float, high: float) -> Any:
        return jax.random.uniform(next(keys), shape, dtype, low, high)

    def both_ways(seed: Any, *inputs: Any) -> Any:
        free = 1 if name in FIXED_SHAPE else len(inputs)
        result, backward = jax.vjp(lambda *moved: function(*moved, *inputs[free:]), *inputs[:free])
        return result, backward(seed)

    inputs = [uniform(*each) for each in INPUTS[name]]
    if name == "cumprod_zeros":
        inputs[0] *= uniform(SQUARE, 0, 1) >= 0.002
    seed = uniform(jax.eval_shape(function, *inputs).shape, 0.5, 1.5)
    compiled = jax.jit(both_ways)
    return lambda: jax.block_until_ready(compiled(seed, *inputs))


def paddle_step(name: str, dtype: str) -> Function | None:
    import paddle

    # No cumprod: the time of its gradient grows with the cube of a row's length.
    functions: dict[str, Function] = {
        "lgamma": paddle.lgamma,
        "digamma": paddle.digamma,
        "polygamma3": lambda x: paddle.polygamma(x, 3),
        "diagonal": lambda x: paddle.diagonal(x, 1, 1, 2),
        "lerp_full": paddle.lerp,
        "lerp_broadcast": paddle.lerp,
    }
    if name not in functions:
        return None
    inputs = [paddle.uniform(shape, dtype, low, high) for shape, low, high in INPUTS[name]]
    for each in inputs:
        each.stop_gradient = False
    seed = paddle.uniform(functions[name](*inputs).shape, dtype, 0.5, 1.5)
    # It gives lerp's weight no gradient, so it does less than the others there.
    return lambda: paddle.grad([functions[name](*inputs)], inputs[:2], [seed])


def microseconds(step: Function, seconds: float) -> float:
    step()
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        step()
        calls += 1
    return (time.perf_counter() - start) / calls * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["jax", "paddle"])
    parser.add_argument("--benchmark_filter", default=".")
    parser.add_argument("--benchmark_min_time", type=float, default=0.5)
    options, _ = parser.parse_known_args()
    rows = []
    for name, inputs in INPUTS.items():
        in_both_dtypes = inputs[0][0] == LONG and not name.startswith("cumprod")
        for suffix, dtype in [("_f32", "float32"), ("_f64", "float64")] if in_both_dtypes else [("", "float32")]:
            make = jax_step if options.library == "jax" else paddle_step
            if re.search(options.benchmark_filter, f"{name}{suffix}/") and (step := make(name, dtype)):
                rows.append({"name": name + suffix, "real_time": microseconds(step, options.benchmark_min_time)})
    print(json.dumps({"benchmarks": rows}))


if __name__ == "__main__":
    main()
