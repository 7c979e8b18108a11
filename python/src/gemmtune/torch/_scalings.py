"""Tells from the sizes and strides of PyTorch's FP8 scales which scalings they stand for."""

import itertools
import math

import torch
from torch import Tensor

from gemmtune._c import Unsupported

BLOCK = 128
# Small scales can fit several scalings, which then mean the same: with one token, a row scale is
# also a tensor scale. These pairs are preferred, because cuBLASLt can run them too.
USUAL_SCALINGS = (("tensor", "tensor"), ("row", "row"), ("1x128", "128x128"))


def scalings(
    a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, batch_invariant: bool
) -> tuple[str, str]:
    """Returns the scalings of A and B, or raises Unsupported. B may have a matrix a group."""
    (m, k), groups, n = a.shape, b.shape[:-2], b.shape[-1]
    k_blocks, n_blocks = math.ceil(k / BLOCK), math.ceil(n / BLOCK)
    if groups:  # torch._scaled_grouped_mm's row scales lack the axis of K
        scale_a = scale_a.unsqueeze(1) if scale_a.dim() == 1 else scale_a
        scale_b = scale_b.unsqueeze(1) if scale_b.dim() == 2 else scale_b

    of_a = _scalings_that_fit(scale_a, (), {"row": (m, 1), "1x128": (m, k_blocks)})
    if batch_invariant and len(of_a) > 1:
        of_a = [
            name for name in of_a if name != "tensor"
        ]  # it would not fit if there were more rows
    of_b = _scalings_that_fit(scale_b, groups, {"row": (1, n), "128x128": (k_blocks, n_blocks)})
    pairs = list(itertools.product(of_a, of_b))
    if not pairs:
        raise Unsupported("scales")
    return next((pair for pair in USUAL_SCALINGS if pair in pairs), pairs[0])


def _scalings_that_fit(
    scale: Tensor, groups: tuple[int, ...], sizes: dict[str, tuple[int, int]]
) -> list[str]:
    """Returns the scalings that a tensor of scales can stand for.

    groups is the operand's leading size if it has one, and sizes is that of one matrix's scales.
    """
    if scale.dtype != torch.float32 or scale.shape[: len(groups)] != groups:
        return []
    names = ["tensor"] if scale.numel() == math.prod(groups) and scale.is_contiguous() else []
    for name, size in sizes.items():
        # PyTorch and gemmtune both keep every kind of scale packed in column-major order.
        if scale.shape == (*groups, *size) and scale.mT.is_contiguous():
            names.append(name)
    return names
