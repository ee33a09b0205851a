#!/usr/bin/env python3
"""The five replay_ workloads of workloads.cpp under jax.jit, reported as Google Benchmark would, for compare.py."""

import argparse
import functools
import itertools
import json
import re
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import digamma, gammaln

Arrays = list[Any]
Workload = tuple[Arrays, Arrays, Callable[..., Any]]  # parameters, data, and the loss of both

seeds = itertools.count()


def uniform(shape: tuple[int, ...], low: float, high: float, dtype: str = "float32") -> Any:
    return jax.random.uniform(jax.random.key(next(seeds)), shape, dtype, low, high)


def network(*widths: int) -> Arrays:
    return [uniform(shape, -(n**-0.5), n**-0.5) for n, m in itertools.pairwise(widths) for shape in [(n, m), (m,)]]


def forward(parameters: Arrays, x: Any, activation: Callable[[Any], Any]) -> Any:
    for k in range(0, len(parameters), 2):
        x = (activation(x) if k > 0 else x) @ parameters[k] + parameters[k + 1]
    return x


def classifier() -> Workload:
    def loss(p: Arrays, x: Any, y: Any) -> Any:
        return -jnp.take_along_axis(jax.nn.log_softmax(forward(p, x, jax.nn.relu)), y, 1).mean()

    return network(784, 256, 128, 10), [uniform((128, 784), 0, 1), uniform((128, 1), 0, 10).astype("int32")], loss


def evidential() -> Workload:
    def loss(p: Arrays, x: Any, y: Any) -> Any:
        alpha = jax.nn.softplus(forward(p, x, jax.nn.relu)) + 1
        total = alpha.sum(1, keepdims=True)
        log_p = digamma(alpha) - digamma(total)
        divergence = gammaln(total[:, 0]) - (gammaln(alpha) - (alpha - 1) * log_p).sum(1)
        return (0.01 * divergence - (y * log_p).sum(1)).mean()

    labels = jax.nn.one_hot(uniform((256,), 0, 100).astype("int32"), 100, dtype="float32")
    return network(64, 128, 100), [uniform((256, 64), -1, 1), labels], loss


def counts() -> Workload:
    def loss(p: Arrays, x: Any, y: Any) -> Any:
        log_mean, log_r = x @ p[0], x @ p[1]
        r = jnp.exp(log_r)
        log_sum = jnp.log(r + jnp.exp(log_mean))
        return -(gammaln(y + r) - gammaln(r) + r * (log_r - log_sum) + y * (log_mean - log_sum)).mean()

    data = [uniform((100000, 8), -1, 1, "float64"), jnp.floor(uniform((100000, 1), 0, 30, "float64"))]
    return [uniform((8, 1), -0.1, 0.1, "float64") for _ in range(2)], data, loss


def rendering() -> Workload:
    def loss(p: Arrays, depth: Any, pixels: Any) -> Any:
        clear = jnp.exp(-0.05 * jax.nn.softplus(p[0]))
        light = jnp.cumprod(jnp.concatenate([jnp.ones_like(clear[:, :1]), clear[:, :127]], 1), 1)
        colour = jax.nn.sigmoid(p[1] + depth * (p[2] - p[1]))
        return jnp.square((light * (1 - clear) * colour).sum(1) - pixels).mean()

    return [uniform((2048, 128), -2, 2) for _ in range(3)], [uniform((1, 128), 0, 1), uniform((2048,), 0, 1)], loss


def physics() -> Workload:
    def loss(p: Arrays, points: Any) -> Any:
        slope = jax.grad(lambda x: forward(p, x, jnp.tanh).sum())
        curvature = jax.grad(lambda x: slope(x).sum())(points)
        return jnp.square(curvature + jnp.sin(points)).mean() + jnp.square(forward(p, points, jnp.tanh)).mean()

    return network(1, 32, 32, 1), [uniform((64, 1), 0, 3)], loss


def adam_step(loss: Callable[..., Any], state: Any, data: Arrays) -> Any:
    parameters, means, squares, count = state
    value, gradients = jax.value_and_grad(loss)(parameters, *data)
    means = [0.9 * m + 0.1 * g for m, g in zip(means, gradients, strict=True)]
    squares = [0.999 * s + 0.001 * g * g for s, g in zip(squares, gradients, strict=True)]
    size, scale = 1e-3 / (1 - 0.9**count), (1 - 0.999**count) ** -0.5
    parameters = [
        p - size * m / (jnp.sqrt(s) * scale + 1e-8) for p, m, s in zip(parameters, means, squares, strict=True)
    ]
    return (parameters, means, squares, count + 1), value


def microseconds(workload: Workload, seconds: float) -> float:
    parameters, data, loss = workload
    state = (parameters, [p * 0 for p in parameters], [p * 0 for p in parameters], jnp.ones((), parameters[0].dtype))
    step = jax.jit(functools.partial(adam_step, loss), donate_argnums=0)
    for _ in range(5):
        state, _ = jax.block_until_ready(step(state, data))
    start, steps = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        for _ in range(20):  # JAX may run ahead of Python
            state, _ = step(state, data)
        jax.block_until_ready(state)
        steps += 20
    return (time.perf_counter() - start) / steps * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--benchmark_filter", default=".")
    parser.add_argument("--benchmark_min_time", type=float, default=0.5)
    options, _ = parser.parse_known_args()
    jax.config.update("jax_enable_x64", True)
    rows = [
        {"name": name, "real_time": microseconds(make(), options.benchmark_min_time)}
        for make in [classifier, evidential, counts, rendering, physics]
        if re.search(options.benchmark_filter, name := f"replay_{make.__name__}")
    ]
    print(json.dumps({"benchmarks": rows}))


if __name__ == "__main__":
    main()
