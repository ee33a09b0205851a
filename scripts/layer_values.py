#!/usr/bin/env python3
"""Writes tests/nn/layer_values.safetensors, which holds Spool's layers to PyTorch's. Needs torch and safetensors.

Each case has its state, the result of a call while training, and the gradient by its input. Its `rest` is the
parameters' gradients, the buffers, and the result of a call after `eval`. All is computed in float64, and kept in
float32.
"""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

LINE = (2, 2, 5)
IMAGE = (2, 2, 3, 4)
ROWS = (3, 4)

Layer = Callable[[Tensor], Tensor]


def pattern(shape: Sequence[int], pace: float) -> Tensor:
    """Irregular numbers in [-1, 1], which the test makes too."""
    return torch.sin(pace * torch.arange(1, math.prod(shape) + 1, dtype=torch.float64) ** 2).view(shape)


def cases() -> dict[str, tuple[Sequence[int], Layer]]:
    target = pattern(ROWS, 0.9).abs()
    labels = torch.tensor([3, 0, 1])
    weight = pattern([4], 0.7).abs()
    return {
        "ConvTranspose1d": (LINE, nn.ConvTranspose1d(2, 1, 3, stride=2, padding=1, output_padding=1)),
        "ConvTranspose2d": ((1, 4, 2, 2), nn.ConvTranspose2d(4, 2, (2, 3), (2, 1), 1, groups=2, dilation=(1, 2))),
        "same": (IMAGE, nn.Conv2d(2, 1, (3, 1), padding="same", dilation=2)),
        "same_even": (IMAGE, nn.Conv2d(2, 1, (2, 3), padding="same")),
        "same_circular": (LINE, nn.Conv1d(2, 1, 4, padding="same", padding_mode="circular")),
        "valid": (LINE, nn.Conv1d(2, 1, 2, padding="valid", bias=False)),
        "reflect": (IMAGE, nn.Conv2d(2, 1, 3, stride=2, padding=(1, 2), padding_mode="reflect")),
        "ZeroPad2d": ((1, 1, 2, 3), nn.ZeroPad2d((1, 0, 0, 2))),
        "ReflectionPad2d": ((1, 1, 2, 3), nn.ReflectionPad2d(1)),
        "ReplicationPad1d": (LINE, nn.ReplicationPad1d((2, 1))),
        "MaxPool1d": (LINE, nn.MaxPool1d(2, ceil_mode=True)),
        "AvgPool1d": (LINE, nn.AvgPool1d(3, 2, 1, count_include_pad=False)),
        "AdaptiveAvgPool1d": (LINE, nn.AdaptiveAvgPool1d(3)),
        "AdaptiveAvgPool2d": (IMAGE, nn.AdaptiveAvgPool2d((2, 3))),
        "AdaptiveMaxPool2d": (IMAGE, nn.AdaptiveMaxPool2d(2)),
        "nearest": ((1, 1, 3, 4), nn.Upsample(scale_factor=(1.5, 1.7))),
        "linear": (LINE, nn.Upsample(size=7, mode="linear", align_corners=True)),
        "bilinear": ((1, 1, 3, 4), nn.Upsample(scale_factor=1.6, mode="bilinear")),
        "recomputed": ((1, 1, 3, 4), nn.Upsample(scale_factor=1.6, mode="bilinear", recompute_scale_factor=True)),
        "area": (LINE, nn.Upsample(size=2, mode="area")),
        "PixelShuffle": ((1, 4, 1, 2), nn.PixelShuffle(2)),
        "Flatten": ((2, 2, 2), nn.Flatten(0, 1)),
        "Unflatten": (ROWS, nn.Unflatten(1, (2, 2))),
        "GroupNorm": ((2, 4, 3), nn.GroupNorm(2, 4, eps=0.1)),
        "InstanceNorm1d": (LINE, nn.InstanceNorm1d(2, momentum=0.3, affine=True, track_running_stats=True)),
        "InstanceNorm2d": ((2, 2, 3), nn.InstanceNorm2d(2)),
        "RMSNorm": (ROWS, nn.RMSNorm(4, eps=0.1)),
        "cumulative": (ROWS, nn.BatchNorm1d(4, momentum=None)),
        "PReLU": (LINE, nn.PReLU(2)),
        "ELU": (ROWS, nn.ELU(0.5)),
        "SELU": (ROWS, nn.SELU()),
        "GLU": (ROWS, nn.GLU(1)),
        "GELU": (ROWS, nn.GELU("tanh")),
        "Mish": (ROWS, nn.Mish()),
        "ReLU6": (ROWS, nn.ReLU6()),
        "Hardswish": (ROWS, nn.Hardswish()),
        "Hardsigmoid": (ROWS, nn.Hardsigmoid()),
        "LogSigmoid": (ROWS, nn.LogSigmoid()),
        "Softplus": (ROWS, nn.Softplus(0.5, 2)),
        "Softmax": (ROWS, nn.Softmax(0)),
        "normalize": (ROWS, lambda x: functional.normalize(x, p=1, dim=0)),
        "MSELoss": (ROWS, lambda x: nn.MSELoss()(x, target)),
        "L1Loss": (ROWS, lambda x: nn.L1Loss(reduction="sum")(x, target)),
        "SmoothL1Loss": (ROWS, lambda x: nn.SmoothL1Loss(reduction="none", beta=3)(x, target)),
        "HuberLoss": (ROWS, lambda x: nn.HuberLoss(delta=3)(x, target)),
        "KLDivLoss": (ROWS, lambda x: nn.KLDivLoss(reduction="batchmean", log_target=True)(x, target)),
        "NLLLoss": (ROWS, lambda x: nn.NLLLoss(weight, ignore_index=1)(x, labels)),
        "CrossEntropyLoss": (ROWS, lambda x: nn.CrossEntropyLoss(weight, label_smoothing=0.2)(x, labels)),
        "BCELoss": (ROWS, lambda x: nn.BCELoss(target)(x.sigmoid(), target)),
        "BCEWithLogitsLoss": (ROWS, lambda x: nn.BCEWithLogitsLoss(target, pos_weight=weight)(x, target)),
    }


def values_of(shape: Sequence[int], layer: Layer) -> dict[str, Tensor]:
    module = (layer if isinstance(layer, nn.Module) else nn.Module()).double()
    for each in module.state_dict().values():
        each.copy_(torch.rand(each.shape) + 0.5 if each.is_floating_point() else torch.tensor(2))
    values = {f"state/{name}": each.clone() for name, each in module.state_dict().items()}
    x = (8 * pattern(shape, 0.37)).requires_grad_()
    y = layer(x)
    slope, *rest = torch.autograd.grad(y, [x, *module.parameters()], pattern(y.shape, 0.53))
    values |= {"result": y.detach(), "slope": slope}
    if rest:
        module.eval()
        values["rest"] = torch.cat([each.detach().flatten().double() for each in (*rest, *module.buffers(), layer(x))])
    return values


def main() -> None:
    torch.manual_seed(0)
    tensors = {
        f"{name}/{part}": (values.float() if values.is_floating_point() else values).contiguous()
        for name, (shape, layer) in cases().items()
        for part, values in values_of(shape, layer).items()
    }
    save_file(tensors, Path(__file__).parent.parent / "tests/nn/layer_values.safetensors")


if __name__ == "__main__":
    main()
