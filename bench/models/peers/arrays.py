#!/usr/bin/env python3
"""The models of common.h under jax.jit, or those that need vmap under torch.func. Usage: arrays.py jax|torch PATTERN"""

import functools
import math
import os
import re
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Model = tuple[Callable[[Any], Any], Any]  # a function that gives the value and the derivatives, and its argument
Models = dict[str, Callable[[], Model]]


def scattered(count: int, centre: float, radius: float) -> Any:
    i = np.arange(count)
    return centre + radius * np.sin(0.7 * i * i + count + centre)


def batched_models(array: Callable[[Any], Any], functions: Any, vmap: Any, hessian: Any, value_and_grad: Any) -> Models:
    def logistic(columns: int) -> Model:
        x = array(scattered(2 * columns * columns, 0, 1).reshape(-1, columns))
        y = array(np.floor(scattered(2 * columns, 1, 0.9)))

        def loss(weights: Any) -> Any:
            logits = x @ weights
            return (functions.softplus(logits) - y * logits).sum()

        return lambda weights: (loss(weights), hessian(loss)(weights)), array(scattered(columns, 0, 0.2))

    def per_example() -> Model:
        shapes = [(256, 784), (256,), (128, 256), (128,), (10, 128), (10,)]
        parameters = [array(scattered(math.prod(s), 0, 0.05).reshape(s).astype("float32")) for s in shapes]
        labels = array(np.eye(10, dtype="float32")[np.arange(128) % 10])

        def loss(p: Any, x: Any, label: Any) -> Any:
            hidden = functions.relu(p[2] @ functions.relu(p[0] @ x + p[1]) + p[3])
            return -(functions.log_softmax(p[4] @ hidden + p[5], -1) * label).sum()

        def each(images: Any) -> Any:
            losses, gradients = vmap(value_and_grad(loss), (None, 0, 0))(parameters, images, labels)
            return losses.sum(), *gradients

        return each, array(scattered(128 * 784, 0.5, 0.5).reshape(128, 784).astype("float32"))

    return {"hessian_100": lambda: logistic(100), "hessian_2000": lambda: logistic(2000), "per_example": per_example}


def jax_models() -> Models:
    import jax
    import jax.numpy as jnp
    from jax.scipy.special import gammaln, logsumexp

    jax.config.update("jax_enable_x64", True)

    def schools(p: Any) -> Any:
        tau = jnp.exp(p[1])
        z = (scattered(8, 9, 12) - p[0] - tau * p[2:]) / scattered(8, 12, 3)
        return p[1] - jnp.log1p(tau * tau / 25) - p[0] ** 2 / 50 - 0.5 * (z * z + p[2:] ** 2).sum()

    def counts(p: Any) -> Any:
        y, r = np.floor(scattered(1000, 10, 9.9)), jnp.exp(p[-1])
        log_mean = scattered(10000, 0.5, 1).reshape(-1, 10) @ p[:-1]
        each = gammaln(y + r) + y * log_mean - (y + r) * jnp.log(r + jnp.exp(log_mean))
        return 1000 * (r * p[-1] - gammaln(r)) + each.sum()

    def mixture(p: Any) -> Any:
        logits, means, squares = p[:25], p[25:275].reshape(25, 1, 10), p[275:].reshape(25, 10, 10)
        logs = jnp.diagonal(squares, 0, 1, 2)
        factors = jnp.tril(squares, -1) + jnp.exp(logs)[:, None] * np.eye(10)
        z = (scattered(10000, 0, 1.5).reshape(-1, 10) - means) @ factors.mT
        return logsumexp((logits + logs.sum(1))[:, None] - 0.5 * (z * z).sum(2), 0).sum() - 1000 * logsumexp(logits)

    def predators(p: Any) -> Any:
        def rates(y: Any) -> Any:
            return y * (p[:2] + p[2:4] * y[::-1])

        def step(y: Any, seen: Any) -> Any:
            k1 = rates(y)
            k2 = rates(y + 0.025 * k1)
            k3 = rates(y + 0.025 * k2)
            y += 0.05 / 6 * (k1 + rates(y + 0.05 * k3) + 2 * (k2 + k3))
            return y, y - seen

        return (jax.lax.scan(step, p[4:], scattered(200, 2.4, 1).reshape(-1, 2))[1] ** 2).sum()

    def markov(p: Any) -> Any:
        moves = jax.nn.softmax(p[:16].reshape(4, 4))

        def step(chances: Any, density: Any) -> Any:
            joint = chances * density
            return joint / joint.sum() @ moves, joint.sum()

        z = (scattered(200, 0, 2)[:, None] - p[16:20]) / jnp.exp(p[20:])
        return jnp.log(jax.lax.scan(step, jnp.full(4, 0.25), jnp.exp(-0.5 * z * z - p[20:]))[1]).sum()

    def kalman(p: Any) -> Any:
        moves, sensor = p[:16].reshape(4, 4), scattered(8, 0, 1).reshape(2, 4)

        def step(state: Any, seen: Any) -> Any:
            mean, covariance = moves @ state[0], moves @ state[1] @ moves.T + jnp.diag(jnp.exp(p[16:20]))
            cross, error = covariance @ sensor.T, seen - sensor @ mean
            spread = sensor @ cross + jnp.diag(jnp.exp(p[20:]))
            precision = jnp.linalg.inv(spread)
            gain = cross @ precision
            cost = jnp.log(jnp.linalg.det(spread)) + error @ precision @ error
            return (mean + gain @ error, covariance - gain @ cross.T), cost

        return jax.lax.scan(step, (jnp.zeros(4), jnp.eye(4)), scattered(400, 0, 2).reshape(-1, 2))[1].sum()

    def sighting(p: Any, seen: Any) -> Any:
        angle = jnp.sqrt(p[:3] @ p[:3])
        axis, point = p[:3] / angle, p[11:14] - p[3:6]
        along = axis * (axis @ point)
        turned = along + (point - along) * jnp.cos(angle) + jnp.cross(axis, point) * jnp.sin(angle)
        image = turned[:2] / turned[2]
        r2 = image @ image
        errors = p[14] * (image * p[6] * (1 + r2 * (p[9] + r2 * p[10])) + p[7:9] - seen)
        return errors, errors

    def bundle(p: Any) -> Any:
        slopes, errors = jax.vmap(jax.jacrev(sighting, has_aux=True))(p, scattered(2000, 0.5, 0.5).reshape(-1, 2))
        return errors.sum(), slopes

    def gradient_of(value: Callable[[Any], Any], start: Any) -> Callable[[], Model]:
        return lambda: (jax.value_and_grad(value), jnp.array(start))

    def compiled(make: Callable[[], Model]) -> Model:
        function, start = make()
        fast = jax.jit(function)
        return lambda p: jax.block_until_ready(fast(p)), start

    models: Models = {
        "schools": gradient_of(schools, scattered(10, 0.2, 1)),
        "counts": gradient_of(counts, scattered(11, 0.2, 0.3)),
        "mixture": gradient_of(mixture, scattered(2775, 0, 0.4)),
        "predators": gradient_of(predators, [1.0, -0.8, -0.4, 0.3, 2.0, 1.2]),
        "markov": gradient_of(markov, scattered(24, 0, 0.7)),
        "kalman": gradient_of(kalman, scattered(22, 0, 0.4)),
        "bundle": lambda: (bundle, jnp.array(scattered(15000, 0.4, 0.3).reshape(-1, 15) + 5 * np.eye(15)[13])),
    } | batched_models(jnp.array, jax.nn, jax.vmap, jax.hessian, jax.value_and_grad)
    return {name: functools.partial(compiled, make) for name, make in models.items()}


def torch_models() -> Models:
    import torch

    def value_and_grad(function: Any) -> Any:
        return lambda *arguments: torch.func.grad_and_value(function)(*arguments)[::-1]

    def hessian(function: Any) -> Any:
        return torch.func.jacrev(torch.func.grad(function))

    torch.set_num_threads(1)
    return batched_models(torch.tensor, torch.nn.functional, torch.func.vmap, hessian, value_and_grad)


def report(name: str, function: Callable[[Any], Any], start: Any) -> None:
    value, *_, last = function(start)
    derivatives = np.asarray(last, dtype="float64").ravel()
    checksum = float(value) + derivatives @ (1 + np.arange(derivatives.size) % 7)
    times: list[float] = []
    end = time.perf_counter() + 0.3
    while len(times) < 2 or time.perf_counter() < end:
        began, calls = time.perf_counter(), 0
        while time.perf_counter() - began < 0.002:
            function(start)
            calls += 1
        times.append((time.perf_counter() - began) / calls * 1e6)
    print(name, min(times), checksum)


if __name__ == "__main__":
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # JAX has a thread for each core that it sees
    for name, make in (jax_models if sys.argv[1] == "jax" else torch_models)().items():
        if re.search(sys.argv[2], name):
            report(name, *make())
