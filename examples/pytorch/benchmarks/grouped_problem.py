"""Makes the tensors of a grouped GEMM, and checks a result."""

import dataclasses
import math
from collections.abc import Callable

import torch
from torch import Tensor

POPULARITY_SIGMA = 0.5  # of the logarithm of an expert's popularity
BLOCK = 128
# The rows and the columns of an operand that share a scale. None stands for all of them.
SCALINGS = {
    "tensor": (None, None),
    "row": (1, None),
    "1x128": (1, BLOCK),
    "128x128": (BLOCK, BLOCK),
}
# Rounding to BF16 changes a row by about 0.002 of its norm.
TOLERANCE = 0.01


def routing(tokens: int, top_k: int, groups: int, seed: int) -> Tensor:
    """Returns the groups' ends when each token chooses top_k experts of uneven popularity."""
    generator = torch.Generator().manual_seed(seed)
    popularity = torch.empty(groups).log_normal_(0, POPULARITY_SIGMA, generator=generator)
    choices = torch.multinomial(popularity.repeat(tokens, 1), top_k, generator=generator)
    return choices.flatten().bincount(minlength=groups).cumsum(0, dtype=torch.int32)


@dataclasses.dataclass
class Scales:
    """An FP8 operand's scales as a checkpoint stores them, with K along the last axis."""

    values: Tensor
    block: tuple[int, int]

    @classmethod
    def random(cls, operand: Tensor, scaling: str) -> "Scales":
        (rows, k), (height, width) = operand.shape[-2:], SCALINGS[scaling]
        block = height or rows, width or k
        size = (*operand.shape[:-2], math.ceil(rows / block[0]), math.ceil(k / block[1]))
        return cls(torch.rand(size, device=operand.device) + 0.5, block)

    def apply(self, matrix: Tensor, group: int | None = None) -> Tensor:
        """Returns a matrix of the operand times its scales."""
        scales = self.values if group is None else self.values[group]
        scales = scales.repeat_interleave(self.block[0], 0).repeat_interleave(self.block[1], 1)
        return matrix * scales[: matrix.shape[0], : matrix.shape[1]]


class Product:
    """One side's call, with its scales if it is FP8. x is M×K, and weights are G×N×K."""

    def __init__(self, x: Tensor, weights: Tensor, ends: Tensor, scalings: tuple[str, str] | None):
        self.x, self.weights, self.ends = x, weights, ends
        self.arguments: tuple[Tensor, ...] = (x, weights.mT, ends)
        self.scales: tuple[Scales, Scales] | None = None
        if scalings:
            self.scales = Scales.random(x, scalings[0]), Scales.random(weights, scalings[1])
            # Both operators take column-major scales, and row scales without the axis of K.
            scale_a = self.scales[0].values.mT.contiguous().mT
            scale_b = self.scales[1].values.mT
            scale_a = scale_a.squeeze(1) if scalings[0] == "row" else scale_a
            scale_b = scale_b.squeeze(1) if scalings[1] == "row" else scale_b
            self.arguments = (x, weights.mT, scale_a, scale_b, ends)

    def run(self, operator: Callable[..., Tensor]) -> Tensor:
        return operator(*self.arguments)

    def check(self, side: str, got: Tensor) -> None:
        """Compares each row with one from FP32 matmuls, so that a single wrong row is found."""
        x = self.scales[0].apply(self.x.float()) if self.scales else self.x.float()
        sizes = self.ends.diff(prepend=self.ends.new_zeros(1)).tolist()
        parts = []
        for group, rows in enumerate(x.split(sizes)):
            if len(rows):
                weight = self.weights[group].float()
                parts.append(
                    rows @ (self.scales[1].apply(weight, group) if self.scales else weight).mT
                )
        want = torch.cat(parts)
        error, row = ((got - want).norm(dim=1) / want.norm(dim=1)).max(0)
        if not error <= TOLERANCE:  # which NaN fails too
            raise ArithmeticError(
                f"row {row} of {side}'s result has a relative error of {error:.2g}"
            )
