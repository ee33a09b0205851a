#!/usr/bin/env python3
"""Writes tests/nn/recurrent_values.safetensors: PyTorch's weights, outputs and gradients. Needs torch and safetensors.

For each case it holds `weights.NAME`, `input.K` (x and the first state), `output.K` (the outputs and the last state),
and the gradient of the sum of the outputs' sines, as `gradient.K` for the inputs and then the parameters.
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn

Shape = tuple[int, ...]


def cases() -> dict[str, tuple[nn.Module, list[Shape]]]:
    """Each layer, with the shapes of its inputs."""
    return {
        "lstm": (nn.LSTM(3, 2, num_layers=2, bidirectional=True), [(5, 3, 3), (4, 3, 2), (4, 3, 2)]),
        "projected": (nn.LSTM(2, 3, num_layers=2, batch_first=True, proj_size=2), [(2, 4, 2)]),
        "gru": (nn.GRU(3, 2, num_layers=2, bidirectional=True, batch_first=True), [(3, 5, 3), (4, 3, 2)]),
        "unbatched": (nn.GRU(3, 2, bias=False, batch_first=True), [(4, 3), (1, 2)]),
        "rnn": (nn.RNN(3, 2), [(2, 3, 3)]),
        "relu": (nn.RNN(3, 4, nonlinearity="relu"), [(6, 2, 3), (1, 2, 4)]),
        "lstm_cell": (nn.LSTMCell(3, 2), [(4, 3), (4, 2), (4, 2)]),
        "gru_cell": (nn.GRUCell(3, 2), [(3,), (2,)]),
        "rnn_cell": (nn.RNNCell(3, 4, bias=False, nonlinearity="relu"), [(2, 3)]),
    }


def flattened(result: object) -> list[torch.Tensor]:
    return [each for part in result for each in flattened(part)] if isinstance(result, tuple) else [result]


def main() -> None:
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(1)
    tensors: dict[str, torch.Tensor] = {}
    for case, (layer, shapes) in cases().items():
        inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
        x, *state = inputs
        outputs = flattened(layer(x, tuple(state)) if len(state) == 2 else layer(x, *state))
        gradients = torch.autograd.grad(sum(y.sin().sum() for y in outputs), [*inputs, *layer.parameters()])
        tensors |= {f"{case}.weights.{name}": values for name, values in layer.state_dict().items()}
        for kind, group in (("input", inputs), ("output", outputs), ("gradient", list(gradients))):
            tensors |= {f"{case}.{kind}.{k}": values for k, values in enumerate(group)}
    path = Path(__file__).parent.parent / "tests/nn/recurrent_values.safetensors"
    save_file({name: values.detach().contiguous().clone() for name, values in tensors.items()}, path)


if __name__ == "__main__":
    main()
