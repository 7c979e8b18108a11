"""The operator gemmtune::grouped_mm, with its gradients."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from gemmtune._c import Inputs
from gemmtune.torch._groups import complete, output_size
from gemmtune.torch._library import operator
from gemmtune.torch._multiply import multiply
from gemmtune.torch._shapes import PLAIN_TYPES

# The fast kernels, and all of PyTorch's, need rows of a multiple of 16 bytes.
ALIGNED_COLUMNS = 8


def _empty_output(
    input: Tensor,
    mat2: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    return input.new_empty(output_size(input, mat2, offs, bias), dtype=out_dtype)


@operator(fake=_empty_output)
def grouped_mm(
    input: Tensor,
    mat2: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """Multiplies each group's matrices and adds its bias. The arguments are torch._grouped_mm's.

    offs is int32, and holds the end of each of the G groups. Only the device reads it.

        input M×K, row-major      mat2 G×K×N, in either order    the groups divide M; gives M×N
        input M×K, column-major   mat2 K×N, row-major            the groups divide K; gives G×M×N

    The inputs are bfloat16, float16 or float32, and out_dtype is their type or float32. A bias is
    G×N, of the output's type. Any other call goes to torch._grouped_mm, and is counted in
    gemmtune.torch.fallbacks.

    Rows past the last end are not read, and the output's are left uninitialized. Their gradient is
    zero, and so is that of an empty group's matrix. Autocast casts the inputs, as for matmul.
    """
    ends = None if offs is None else offs.contiguous()
    inputs, dtype = Inputs(input, mat2, bias, group_ends=ends), out_dtype or input.dtype
    return multiply(
        inputs,
        dtype,
        refusal="no offs" if offs is None else "",
        fallback_name="torch._grouped_mm",
        fallback=lambda: complete(
            inputs, dtype, lambda: torch._grouped_mm(input, mat2, ends, None, out_dtype)
        ),
    )


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, offs, bias, _ = inputs
    ctx.dtype = a.dtype
    ctx.a_is_transposed, ctx.b_is_transposed = (t.stride(-1) != 1 for t in (a, b))
    ctx.needs_bias = bias is not None and bias.requires_grad
    # Frozen weights need no activations to be kept.
    ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None, offs)


def _backward(ctx: Any, dc: Tensor) -> tuple[Tensor | None, ...]:
    a, b, offs = ctx.saved_tensors
    dc = dc.contiguous()  # the gradient of a sum is broadcast, so its strides are zero
    d_bias = _sum_each_group(dc, offs) if ctx.needs_bias else None
    dc = dc.to(ctx.dtype)
    da = None if b is None else _gradient(dc, b.mT, offs, ctx.a_is_transposed)
    db = None if a is None else _gradient(a.mT, dc, offs, ctx.b_is_transposed)
    return da, db, None, d_bias, None


def _gradient(left: Tensor, right: Tensor, offs: Tensor | None, transposed: bool) -> Tensor:
    """Returns a grouped product that has zeros past the last end, in column-major order if asked.

    A gradient is made in its operand's order, because autograd would otherwise have to copy it.
    """
    if transposed:
        left, right = right.mT, left.mT
    product = grouped_mm(left, right, offs)
    if offs is not None and product.dim() == 2:
        axis = 0 if left.dim() == 2 else 1
        is_unrouted = torch.arange(product.shape[axis], device=offs.device) >= offs.max()
        product.masked_fill_(is_unrouted.unsqueeze(1 - axis), 0)
    return product.mT if transposed else product


def _sum_each_group(dc: Tensor, offs: Tensor) -> Tensor:
    """Returns the sum of each group's rows."""
    if dc.dim() == 3:
        return dc.sum(1)
    # A product with ones sums in FP32 and in a fixed order, which index_add would not.
    ones = dc.new_ones(dc.shape[0], ALIGNED_COLUMNS)
    return grouped_mm(ones.mT, dc, offs)[:, 0]


def _autocast(
    device_type: str,
    input: Tensor,
    mat2: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    dtype = torch.get_autocast_dtype(device_type)
    input, mat2 = (t.to(dtype) if t.dtype in PLAIN_TYPES else t for t in (input, mat2))
    bias = None if bias is None else bias.to(out_dtype or input.dtype)
    with torch.autocast(device_type, enabled=False):
        return grouped_mm(input, mat2, offs, bias, out_dtype)


torch.library.register_autograd("gemmtune::grouped_mm", _backward, setup_context=_setup_context)
# torch.library.register_autocast casts to one fixed type, and not to the type of the region.
torch.library.impl("gemmtune::grouped_mm", "AutocastCPU", partial(_autocast, "cpu"))
torch.library.impl("gemmtune::grouped_mm", "AutocastCUDA", partial(_autocast, "cuda"))
