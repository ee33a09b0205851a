"""The work of kernels.cpp, in eager PyTorch with its default optimizers."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

Work = Callable[[], object]
Makers = dict[str, Callable[[], Work]]
Sizes = int | tuple[int, ...]


def uniform(sizes: Sizes, low: float = -1, high: float = 1, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.empty(sizes, dtype=dtype).uniform_(low, high)


def backward(op: Callable[..., Tensor], *inputs: Tensor) -> Work:
    result = op(*(x.requires_grad_() for x in inputs))
    seed = uniform(result.shape, 0.5, 1.5)
    return lambda: torch.autograd.grad(result, inputs, seed, retain_graph=True)


def both_ways(op: Callable[..., Tensor], *inputs: Tensor) -> Work:
    result = op(*inputs)
    seed = uniform(result.shape, 0.5, 1.5, result.dtype)
    leaves = [x.requires_grad_() for x in inputs if x.is_floating_point()]
    return lambda: torch.autograd.grad(op(*inputs), leaves, seed)


def training(optimizer: torch.optim.Optimizer, loss: Callable[[], Tensor], clip: bool = False) -> Work:
    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        if clip:
            nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1)
        optimizer.step()

    return step


def normalised(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class Workloads:
    """Each method names some, with a function that sets each up."""

    def __init__(self, bits: int) -> None:
        self.bits = bits

    def size(self, real: int, rehearsed: int) -> int:
        return real if self.bits >= 20 else rehearsed

    def all(self) -> Makers:
        return self.five_kernels() | self.layers("f32") | self.layers("bf16") | self.other_ops() | self.steps()

    def five_kernels(self) -> Makers:
        count, side = 2**self.bits, 2 ** min(self.bits // 2, 7)
        rows = (count // 1024, 1024)

        def cumprod(x: Tensor, axis: int) -> Work:
            return backward(lambda x: x.cumprod(axis), x)

        return {
            "copy": lambda: uniform(count).clone,
            "digamma_grad": lambda: backward(torch.digamma, uniform(count, 0.05, 20)),
            "polygamma_grad": lambda: backward(lambda x: x.polygamma(2), uniform(count, 0.05, 20)),
            "cumprod_grad": lambda: cumprod(uniform(rows, 0.98, 1.02), 1),
            "cumprod_grad_zeros": lambda: cumprod(uniform(rows, 0.98, 1.02) * (uniform(rows, 0, 1) > 0.002), 1),
            "cumprod_grad_outer": lambda: cumprod(uniform(rows[::-1], 0.98, 1.02), 0),
            "cumprod_grad_one_row": lambda: cumprod(uniform(count, 0.9999, 1.0001), 0),
            "diagonal_grad": lambda: backward(lambda x: x.diagonal(1, 1, 2), uniform((count // side**2, side, side))),
            "lerp_grad": lambda: backward(torch.lerp, uniform(rows), uniform(rows), uniform(rows, 0, 1)),
            "lerp_grad_broadcast": lambda: backward(torch.lerp, uniform(rows), uniform(rows), uniform(1024, 0, 1)),
        }

    def layers(self, precision: str) -> Makers:
        size = self.size
        dtype, other = (torch.float32, torch.bfloat16)[:: 1 if precision == "f32" else -1]
        values = partial(uniform, dtype=dtype)
        width, words, tokens, channels = size(1024, 32), size(50304, 40), size(8192, 4), size(64, 2)
        matrix = (size(1 << 15, 8), width)
        heads = (size(8, 1), size(12, 1), width, size(64, 16))
        images = (size(128, 2), channels, size(56, 4), size(56, 4))

        def many_parameters() -> list[Tensor]:
            parameters = [values(size(1024, 8) if k % 2 else size(1 << 20, 64)) for k in range(size(100, 4))]
            for each in parameters:
                each.requires_grad_().square().sum().backward()
            return parameters

        makers: Makers = {
            "add_broadcast": lambda: partial(torch.add, values(matrix), values(width)),
            "cast": lambda: partial(values(matrix).to, other),
            "sum_rows": lambda: partial(values(matrix).sum, 1),
            "sum_columns": lambda: partial(values(matrix).sum, 0),
            "gelu": lambda: both_ways(partial(functional.gelu, approximate="tanh"), values(matrix)),
            "softmax": lambda: both_ways(lambda x: x.softmax(1), values(matrix)),
            "layer_norm": lambda: both_ways(
                lambda x, w, b: functional.layer_norm(x, (width,), w, b), values(matrix), values(width), values(width)
            ),
            "cross_entropy": lambda: both_ways(
                functional.cross_entropy, values((tokens, words)), torch.randint(words, (tokens,))
            ),
            "embedding": lambda: both_ways(torch.embedding, values((words, width)), torch.randint(words, (tokens,))),
            "attention": lambda: both_ways(
                partial(functional.scaled_dot_product_attention, is_causal=True), *(values(heads) for _ in range(3))
            ),
            "batch_norm": lambda: both_ways(
                lambda x, w, b: functional.batch_norm(x, None, None, w, b, True),
                values(images),
                values(channels),
                values(channels),
            ),
            "conv2d": lambda: both_ways(
                partial(functional.conv2d, padding=1), values(images), values((channels, channels, 3, 3))
            ),
            "max_pool2d": lambda: both_ways(lambda x: functional.max_pool2d(x, 3, 2, 1), values(images)),
            "clip": lambda: partial(nn.utils.clip_grad_norm_, many_parameters(), 1),
            "adamw": lambda: torch.optim.AdamW(many_parameters()).step,
        }
        return {f"{name}_{precision}": make for name, make in makers.items()}

    def other_ops(self) -> Makers:
        size = self.size
        count, side = size(1 << 22, 64), size(2048, 8)

        def chain(a: Tensor, b: Tensor) -> Tensor:
            return torch.sigmoid(a * b + 1) * a - torch.exp(-b.abs()) / 2

        return {
            "small_add": lambda: partial(torch.add, uniform(8), uniform(8)),
            "chain_captured": lambda: partial(chain, uniform(8 * count), uniform(8 * count)),
            "scatter_add": lambda: partial(
                uniform(count // 4).scatter_add, 0, torch.randint(count // 4, (count,)), uniform(count)
            ),
            "sort": lambda: partial(uniform(count).sort, stable=True),
            "sort_rows": lambda: partial(uniform((side, side)).sort, stable=True),
            "topk": lambda: partial(uniform((size(256, 2), size(50304, 60))).topk, 50),
            "cholesky_batch": lambda: partial(torch.linalg.cholesky, uniform((size(100, 2), 3, 3)) + 4 * torch.eye(3)),
        }

    def steps(self) -> Makers:
        makers: Makers = {"demo_step": self.demo_step, "demo_step_captured": self.demo_step}
        for precision, dtype in (("f32", torch.float32), ("tf32", torch.float32), ("bf16", torch.bfloat16)):
            makers[f"transformer_step_{precision}"] = partial(self.transformer_step, dtype)
            makers[f"resnet_step_{precision}"] = partial(self.resnet_step, dtype)
        return makers

    def demo_step(self) -> Work:
        """examples/evidential.h"""
        network = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10))
        images, label = uniform((self.size(128, 4), 784), 0, 1), torch.randint(10, (self.size(128, 4), 1))
        classes = torch.arange(10)

        def loss() -> Tensor:
            alpha = network(images).clamp(max=12).exp() + 1
            cross_entropy = alpha.sum(1, keepdim=True).digamma() - alpha.gather(1, label).digamma()
            wrong = torch.where(label == classes, 1, alpha)
            total = wrong.sum(1, keepdim=True)
            terms = (wrong - 1) * (wrong.digamma() - total.digamma()) - wrong.lgamma()
            return (cross_entropy + 0.01 * (total.lgamma() - math.lgamma(10) + terms.sum(1, keepdim=True))).mean()

        return training(torch.optim.Adam(network.parameters()), loss)

    def transformer_step(self, dtype: torch.dtype) -> Work:
        """examples/gpt2/model.h"""
        size = self.size
        vocabulary, length, width, hidden = size(50304, 40), size(1024, 8), size(768, 16), size(3072, 32)
        batch, heads = size(8, 1), size(12, 1)
        shapes = ((width, 3 * width), (width, width), (width, hidden), (hidden, width))
        blocks = [
            nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width), *(nn.Linear(*shape) for shape in shapes)])
            for _ in range(size(12, 1))
        ]
        words, places, norm = nn.Embedding(vocabulary, width), nn.Embedding(length, width), nn.LayerNorm(width)
        model = nn.ModuleList([words, places, norm, *blocks]).to(dtype)
        for table in (words, places):
            table.weight.detach().mul_(0.02)
        tokens, following = torch.randint(vocabulary, (batch, length)), torch.randint(vocabulary, (batch * length,))

        def loss() -> Tensor:
            x = words(tokens) + places.weight
            for first_norm, second_norm, to_heads, from_heads, up, down in blocks:
                qkv = to_heads(first_norm(x)).view(batch, length, 3, heads, -1).permute(2, 0, 3, 1, 4).unbind()
                mixed = functional.scaled_dot_product_attention(*qkv, is_causal=True)
                x = x + from_heads(mixed.transpose(1, 2).flatten(2))
                x = x + down(functional.gelu(up(second_norm(x)), approximate="tanh"))
            return functional.cross_entropy(functional.linear(norm(x), words.weight).flatten(0, 1), following)

        return training(torch.optim.AdamW(model.parameters(), 1e-4), loss, clip=True)

    def resnet_step(self, dtype: torch.dtype) -> Work:
        """resnet.h"""
        size = self.size
        width, classes = size(64, 1), size(1000, 4)
        widths = [factor * width for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
        blocks = [
            nn.ModuleList(
                [
                    normalised(a, b, 3, b // a),
                    normalised(b, b, 3, 1),
                    nn.Identity() if a == b else normalised(a, b, 1, 2),
                ]
            )
            for a, b in pairwise(widths)
        ]
        stem, head = normalised(3, width, 7, 2), nn.Linear(8 * width, classes)
        model = nn.ModuleList([stem, head, *blocks]).to(dtype)
        images = uniform((size(128, 2), 3, size(224, 8), size(224, 8)), dtype=dtype)
        labels = torch.randint(classes, (len(images),))

        def loss() -> Tensor:
            x = functional.max_pool2d(stem(images).relu(), 3, 2, 1)
            for first, second, shortcut in blocks:
                x = (second(first(x).relu()) + shortcut(x)).relu()
            return functional.cross_entropy(head(x.mean((2, 3))), labels)

        return training(torch.optim.SGD(model.parameters(), 0.01, momentum=0.9), loss)
