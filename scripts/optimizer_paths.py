#!/usr/bin/env python3
"""Writes tests/nn/optimizer_paths.npz: where PyTorch's optimizers are after 10 steps, with their state, and after 20.

It needs PyTorch and NumPy. tests/nn/optimizers_test.cpp has the same loss and options.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import optim

OPTIMIZERS: dict[str, Callable[[list[torch.Tensor]], optim.Optimizer]] = {
    "rmsprop": optim.RMSprop,
    "centered": partial(optim.RMSprop, lr=0.02, alpha=0.8, eps=0.01, weight_decay=0.1, momentum=0.5, centered=True),
    "adagrad": optim.Adagrad,
    "decaying": partial(optim.Adagrad, lr=0.3, lr_decay=0.1, weight_decay=0.1, initial_accumulator_value=2, eps=0.01),
    "adam": partial(optim.Adam, lr=0.1, betas=(0.5, 0.7), eps=0.01, weight_decay=0.1, amsgrad=True),
    "adamw": partial(optim.AdamW, lr=0.1, betas=(0.5, 0.7), amsgrad=True),
}
START = {
    "real": torch.tensor([-1.2, 1, 0.5], dtype=torch.float64),
    "complex": torch.tensor([0.3 - 2j, 1.5 + 0.1j], dtype=torch.complex128),
}


def descend(optimizer: optim.Optimizer, parameters: dict[str, torch.Tensor]) -> None:
    for _ in range(10):
        optimizer.zero_grad()
        v = torch.cat([torch.view_as_real(parameters["complex"]).flatten(), parameters["real"]])
        (v**4 - v * v.sum()).sum().backward()
        optimizer.step()


def copies(prefix: str, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {prefix + name: tensor.detach().clone() for name, tensor in tensors.items()}


def main() -> None:
    recorded = copies("start/", START)
    for name, make in OPTIMIZERS.items():
        parameters = {key: values.clone().requires_grad_() for key, values in START.items()}
        optimizer = make(list(parameters.values()))
        descend(optimizer, parameters)
        recorded |= copies(f"{name}/half/", parameters)
        recorded[f"{name}/state/lr.0"] = torch.tensor(optimizer.param_groups[0]["lr"], dtype=torch.float64)
        for index, state in optimizer.state_dict()["state"].items():
            recorded |= copies(f"{name}/state/{index}.", state)
        descend(optimizer, parameters)
        recorded |= copies(f"{name}/end/", parameters)
    path = Path(__file__).parents[1] / "tests/nn/optimizer_paths.npz"
    np.savez_compressed(path, **{name: tensor.numpy() for name, tensor in recorded.items()})


if __name__ == "__main__":
    main()
