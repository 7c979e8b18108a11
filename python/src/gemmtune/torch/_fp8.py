"""Translates PyTorch's FP8 matrices and their scales to a gemmtune shape."""

import itertools
import math

import torch
from torch import Tensor

from gemmtune._c import Inputs, Unsupported, layout

INPUT_TYPES = {torch.float8_e4m3fn: "e4m3", torch.float8_e5m2: "e5m2"}
OUTPUT_TYPES = {torch.bfloat16: "bf16", torch.float16: "f16", torch.float32: "f32"}
BLOCK = 128
# Small scales can fit several scalings, which then mean the same: with one token, a row scale is
# also a tensor scale. These pairs are preferred, because cuBLASLt can run them too.
USUAL_SCALINGS = (("tensor", "tensor"), ("row", "row"), ("1x128", "128x128"))


def shape_key(inputs: Inputs, out_dtype: torch.dtype) -> str:
    """Returns the shape string that gemmtune_dispatch takes, or raises Unsupported."""
    a, b, bias, scale_a, scale_b = inputs
    if a.dim() != 2 or b.dim() != 2 or a.shape[1] != b.shape[0] or 0 in (*a.shape, *b.shape):
        raise Unsupported("dimensions")
    if a.dtype not in INPUT_TYPES or b.dtype not in INPUT_TYPES:
        raise Unsupported("type")
    if out_dtype not in OUTPUT_TYPES:
        raise Unsupported("out_dtype")
    (order_a, lda), (order_b, ldb) = layout(a), layout(b.t())
    if (order_a, order_b) != ("n", "n"):  # tensor cores need K to be contiguous in both
        raise Unsupported("strides")

    (m, k), n = a.shape, b.shape[1]
    k_blocks, n_blocks = math.ceil(k / BLOCK), math.ceil(n / BLOCK)
    scaling_a, scaling_b = _choose_scalings(
        _scalings_that_fit(scale_a, {"row": (m, 1), "1x128": (m, k_blocks)}),
        _scalings_that_fit(scale_b, {"row": (1, n), "128x128": (k_blocks, n_blocks)}),
    )
    key = (
        f"{m}x{n}x{k}:{INPUT_TYPES[a.dtype]}:nt:type_b={INPUT_TYPES[b.dtype]}:lda={lda}:ldb={ldb}"
        f":out={OUTPUT_TYPES[out_dtype]}:scale_a={scaling_a}:scale_b={scaling_b}"
    )
    if bias is None:
        return key
    if bias.numel() != n or bias.dtype != out_dtype or not bias.is_contiguous():
        raise Unsupported("bias")
    return key + ":epilogue=bias"


def _scalings_that_fit(scale: Tensor | None, sizes: dict[str, tuple[int, int]]) -> list[str]:
    """Returns the scalings that a tensor of scales can stand for, given each scaling's size."""
    if scale is None or scale.dtype != torch.float32:
        return []
    names = ["tensor"] if scale.numel() == 1 else []
    # PyTorch and gemmtune both keep every kind of scale packed in column-major order.
    names += [name for name in sizes if scale.shape == sizes[name] and scale.t().is_contiguous()]
    return names


def _choose_scalings(of_a: list[str], of_b: list[str]) -> tuple[str, str]:
    pairs = list(itertools.product(of_a, of_b))
    if not pairs:
        raise Unsupported("scales")
    return next((pair for pair in USUAL_SCALINGS if pair in pairs), pairs[0])
