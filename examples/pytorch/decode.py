"""Times a decode step of Llama 3.1 8B, with random weights, as a CUDA graph: stock and swapped."""

import argparse
import math
import sys
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from gemmtune_torch import Tuner
from timing import alternate


@dataclass(frozen=True)
class Config:
    vocabulary: int = 128256
    width: int = 4096
    inner: int = 14336
    heads: int = 32
    kv_heads: int = 8
    layers: int = 32
    context: int = 1024  # the tokens in the cache, the last of which is being decoded


class Block(nn.Module):
    def __init__(self, c: Config, batch: int) -> None:
        super().__init__()
        self.c, head = c, c.width // c.heads
        self.norms = nn.ModuleList(nn.RMSNorm(c.width) for _ in range(2))
        self.qkv = nn.Linear(c.width, (c.heads + 2 * c.kv_heads) * head, bias=False)
        self.out = nn.Linear(c.width, c.width, bias=False)
        self.gate_up = nn.Linear(c.width, 2 * c.inner, bias=False)
        self.down = nn.Linear(c.inner, c.width, bias=False)
        self.keys, self.values = torch.randn(2, batch, c.kv_heads, c.context, head)
        angles = (c.context - 1) * 500_000 ** -(torch.arange(0, head, 2).float() / head)
        self.cos = torch.cat([angles.cos(), angles.cos()]).to(self.keys.dtype)
        self.sin = torch.cat([-angles.sin(), angles.sin()]).to(self.keys.dtype)

    def forward(self, x: Tensor) -> Tensor:
        c = self.c
        heads = self.qkv(self.norms[0](x)).unflatten(-1, (c.heads + 2 * c.kv_heads, -1))
        qk, v = heads[:, : -c.kv_heads], heads[:, -c.kv_heads :]
        qk = torch.addcmul(qk * self.cos, qk.roll(qk.shape[-1] // 2, -1), self.sin)
        self.keys[:, :, -1], self.values[:, :, -1] = qk[:, c.heads :], v
        # Grouped-query attention: the heads that share a KV head are passed as one sequence.
        q = qk[:, : c.heads].unflatten(1, (c.kv_heads, -1))
        x = x + self.out(
            functional.scaled_dot_product_attention(q, self.keys, self.values).flatten(1)
        )
        gate, up = self.gate_up(self.norms[1](x)).chunk(2, -1)
        return x.add(self.down(functional.silu(gate) * up))


def llama(c: Config, batch: int) -> nn.Module:
    """Returns a model that maps each sequence's latest token to the logits of its next token."""
    return nn.Sequential(
        nn.Embedding(c.vocabulary, c.width),
        *(Block(c, batch) for _ in range(c.layers)),
        nn.RMSNorm(c.width),
        nn.Linear(c.width, c.vocabulary, bias=False),
    )


def capture(model: nn.Module, tokens: Tensor) -> tuple[torch.cuda.CUDAGraph, Tensor]:
    """Returns a CUDA graph of one decode step, and the tensor that receives its logits."""
    model(tokens)  # tunes any new shapes, which is not possible during a capture
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        return graph, model(tokens)


def worst_layer(model: nn.Module, tokens: Tensor) -> float:
    """Returns the largest ‖error‖/‖result‖ of a linear layer in one step, against FP64.

    The logits alone could hide a wrong layer: attention over random keys barely affects them.
    """
    errors = []

    def check(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        exact = inputs[0].double() @ layer.get_parameter("weight").double().t()
        errors.append(torch.dist(output.double(), exact) / exact.norm())

    hooks = [m.register_forward_hook(check) for m in model.modules() if isinstance(m, nn.Linear)]
    model(tokens)
    for hook in hooks:
        hook.remove()
    return float(torch.stack(errors).max())


def compare(tuner: Tuner, c: Config, batch: int) -> bool:
    """Prints the speeds, and reports whether the layers and logits are within BF16 rounding."""
    with tuner.device:
        model, tokens = llama(c, batch), torch.randint(c.vocabulary, (batch,))
    stock_graph, stock_logits = capture(model, tokens)
    tuner.swap(model)
    graph, logits = capture(model, tokens)
    stock, swapped, again = alternate([stock_graph.replay, graph.replay, stock_graph.replay], 24, 2)
    change = float(torch.dist(logits.float(), stock_logits.float()) / stock_logits.float().norm())
    error, eps = worst_layer(model, tokens), torch.finfo(torch.bfloat16).eps
    print(
        f"batch {batch}: {stock * 1e3:.3f} ms stock, {swapped * 1e3:.3f} swapped, "
        f"{stock / swapped:.3f} times (noise {abs(again / stock - 1):.1%}); "
        f"the logits differ by {change:.1e} of their norm, and the worst layer by {error:.1e}"
    )
    # Each layer rounds about ten times, and the errors add like a random walk.
    return error < eps / 2 and change < eps * math.sqrt(10 * c.layers) / 2


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 16, 64])
    args = parser.parse_args()
    torch.set_default_dtype(torch.bfloat16)
    torch.set_grad_enabled(False)
    tuner = Tuner("cuda")
    agreed = [compare(tuner, Config(), batch) for batch in args.batches]
    print(*tuner.descriptions(), sep="\n")
    print(f"left to PyTorch: {dict(tuner.fallbacks) or 'nothing'}")
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
