"""The operator gemmtune::scaled_grouped_mm."""

import torch
from torch import Tensor

from gemmtune._c import Inputs
from gemmtune.torch._epilogues import activated_size
from gemmtune.torch._groups import complete, output_size
from gemmtune.torch._library import operator
from gemmtune.torch._multiply import multiply

DEFAULT_OUT_DTYPE = torch.bfloat16  # as for torch._scaled_grouped_mm


def _empty_output(
    input: Tensor,
    mat2: Tensor,
    _scale_a: object,
    _scale_b: object,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    _scale_result: object = None,
    out_dtype: torch.dtype | None = None,
    *_: object,
    epilogue: str | None = None,
) -> Tensor:
    size, dtype = output_size(input, mat2, offs, bias), out_dtype or DEFAULT_OUT_DTYPE
    return input.new_empty(activated_size(size, dtype, epilogue), dtype=dtype)


@operator(fake=_empty_output)
def scaled_grouped_mm(
    input: Tensor,
    mat2: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
    *,
    epilogue: str | None = None,
) -> Tensor:
    """Does what grouped_mm does, in FP8. The arguments are torch._scaled_grouped_mm's.

    input is M×K and row-major, and mat2 is G×K×N with column-major matrices. The scales are FP32:

        scale_a: one value, (M,), or (M, ⌈K/128⌉) in column-major order
        scale_b: (G,), (G, N), or (G, ⌈K/128⌉, ⌈N/128⌉) with column-major matrices

    out_dtype is bfloat16, which is the default, float16 or float32. A bias is G×N, of the same
    type. Any other call goes to torch._scaled_grouped_mm, and is counted in
    gemmtune.torch.fallbacks. use_fast_accum affects only such calls. There is no gradient.

    epilogue is an activation that follows the bias, as for linear.
    """
    ends = None if offs is None else offs.contiguous()
    inputs = Inputs(input, mat2, bias, scale_a, scale_b, ends)
    dtype = out_dtype or DEFAULT_OUT_DTYPE
    refusal = ""
    if offs is None:
        refusal = "no offs"
    elif scale_result is not None:
        refusal = "scale_result"

    def product() -> Tensor:
        return torch._scaled_grouped_mm(
            input, mat2, scale_a, scale_b, ends, None, scale_result, out_dtype, use_fast_accum
        )

    return multiply(
        inputs,
        dtype,
        epilogue,
        refusal=refusal,
        fallback_name="torch._scaled_grouped_mm",
        fallback=lambda: complete(inputs, dtype, product),
    )
