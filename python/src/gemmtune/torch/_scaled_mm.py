"""The operator gemmtune::scaled_mm."""

import torch
from torch import Tensor

from gemmtune._c import Inputs
from gemmtune.torch._epilogues import activated_size
from gemmtune.torch._library import operator
from gemmtune.torch._multiply import multiply


def _empty_output(
    input: Tensor,
    mat2: Tensor,
    _scale_a: object,
    _scale_b: object,
    _bias: object = None,
    _scale_result: object = None,
    out_dtype: torch.dtype | None = None,
    *_: object,
    epilogue: str | None = None,
) -> Tensor:
    def message() -> str:
        return f"scaled_mm needs M×K and K×N matrices, and got {input.shape} and {mat2.shape}"

    torch._check(input.dim() == 2 and mat2.dim() == 2, message)
    torch._check(input.shape[1] == mat2.shape[0], message)
    size, dtype = (input.shape[0], mat2.shape[1]), out_dtype or input.dtype
    return input.new_empty(activated_size(size, dtype, epilogue), dtype=dtype)


@operator(fake=_empty_output)
def scaled_mm(
    input: Tensor,
    mat2: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
    *,
    epilogue: str | None = None,
) -> Tensor:
    """Multiplies two FP8 matrices with their scales and adds a bias, as torch._scaled_mm does.

    input is M×K and row-major, and mat2 is K×N and column-major. The scales are FP32:

        scale_a: one value, (M, 1), or (M, ⌈K/128⌉) in column-major order
        scale_b: one value, (1, N), or (⌈K/128⌉, ⌈N/128⌉) in column-major order

    out_dtype is bfloat16, float16 or float32, and a bias has the same type. Any other call goes to
    torch._scaled_mm, and is counted in gemmtune.torch.fallbacks. gemmtune's kernels always sum at
    full accuracy, so use_fast_accum affects only such calls.

    epilogue is an activation that follows the bias, as for linear.
    """
    return multiply(
        Inputs(input, mat2, bias, scale_a, scale_b),
        out_dtype or input.dtype,
        epilogue,
        refusal="" if scale_result is None else "scale_result",
        fallback_name="torch._scaled_mm",
        fallback=lambda: torch._scaled_mm(
            input, mat2, scale_a, scale_b, bias, scale_result, out_dtype, use_fast_accum
        ),
    )
