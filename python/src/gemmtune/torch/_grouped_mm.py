"""The operator gemmtune::grouped_mm, with its gradients."""

from typing import Any

import torch
from torch import Tensor

from gemmtune._c import Inputs
from gemmtune.torch._epilogues import activated_size, gradient_before
from gemmtune.torch._groups import complete, output_size
from gemmtune.torch._library import Gradient, operator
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
    *,
    epilogue: str | None = None,
) -> Tensor:
    size, dtype = output_size(input, mat2, offs, bias), out_dtype or input.dtype
    return input.new_empty(activated_size(size, dtype, epilogue), dtype=dtype)


def _save(
    ctx: Any,
    a: Tensor,
    b: Tensor,
    offs: Tensor | None,
    bias: Tensor | None,
    out_dtype: torch.dtype | None,
    epilogue: str | None,
) -> None:
    ctx.dtype, ctx.out_dtype, ctx.epilogue = a.dtype, out_dtype, epilogue
    ctx.a_is_transposed, ctx.b_is_transposed = (t.stride(-1) != 1 for t in (a, b))
    if epilogue is not None:
        ctx.save_for_backward(a, b, offs, bias)
        return
    # Frozen weights need no activations to be kept.
    needs_a, needs_b, *_ = ctx.needs_input_grad
    ctx.save_for_backward(a if needs_b else None, b if needs_a else None, offs, None)


def _backward(ctx: Any, dc: Tensor) -> tuple[Tensor | None, ...]:
    a, b, offs, bias = ctx.saved_tensors
    needs_a, needs_b, _, needs_bias, *_ = ctx.needs_input_grad
    if ctx.epilogue is not None:
        dc = gradient_before(ctx.epilogue, grouped_mm(a, b, offs, bias, ctx.out_dtype), dc)
    dc = dc.contiguous()  # the gradient of a sum is broadcast, so its strides are zero
    d_bias = _sum_each_group(dc, offs) if needs_bias else None
    dc = dc.to(ctx.dtype)
    da = _gradient(dc, b.mT, offs, ctx.a_is_transposed) if needs_a else None
    db = _gradient(a.mT, dc, offs, ctx.b_is_transposed) if needs_b else None
    return da, db, None, d_bias, None, None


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
    dtype: torch.dtype,
    input: Tensor,
    mat2: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    *,
    epilogue: str | None = None,
) -> Tensor:
    input, mat2 = (t.to(dtype) if t.dtype in PLAIN_TYPES else t for t in (input, mat2))
    bias = None if bias is None else bias.to(out_dtype or input.dtype)
    return grouped_mm(input, mat2, offs, bias, out_dtype, epilogue=epilogue)


@operator(fake=_empty_output, gradient=Gradient(_save, _backward), autocast=_autocast)
def grouped_mm(
    input: Tensor,
    mat2: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    *,
    epilogue: str | None = None,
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

    epilogue is an activation that follows the bias, as for linear.
    """
    ends = None if offs is None else offs.contiguous()
    inputs, dtype = Inputs(input, mat2, bias, group_ends=ends), out_dtype or input.dtype
    return multiply(
        inputs,
        dtype,
        epilogue,
        refusal="no offs" if offs is None else "",
        fallback_name="torch._grouped_mm",
        fallback=lambda: complete(
            inputs, dtype, lambda: torch._grouped_mm(input, mat2, ends, None, out_dtype)
        ),
    )
