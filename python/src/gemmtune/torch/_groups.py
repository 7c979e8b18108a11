"""What the two grouped operators share: the size of a result, and a fallback's repairs."""

from collections.abc import Callable

import torch
from torch import Tensor

from gemmtune._c import Inputs


def output_size(a: Tensor, b: Tensor, offs: Tensor | None, bias: Tensor | None) -> tuple[int, ...]:
    """Returns the size of a grouped product, or raises an error if there is no such product."""

    def check(condition: bool, need: str) -> None:
        def message() -> str:
            given = {"input": a, "mat2": b, "offs": offs, "bias": bias}
            found = [f"{k} {v.dtype} {list(v.shape)}" for k, v in given.items() if v is not None]
            return f"a grouped GEMM needs {need}, and got {', '.join(found)}"

        torch._check(condition, message)

    check(a.dim() in (2, 3) and b.dim() in (2, 3), "an input and a mat2 that are 2D or 3D")
    check(a.shape[-1] == b.shape[-2], "M×K and K×N matrices")
    check((offs is None) == (a.dim() == b.dim() == 3), "offs exactly if input or mat2 is 2D")
    if offs is not None:
        check(offs.dim() == 1 and offs.dtype == torch.int32, "offs to be 1D and int32")
    groups = (a if offs is None else offs).shape[0]
    for operand in (a, b):
        if operand.dim() == 3:
            check(operand.shape[0] == groups, "one matrix for each group in a 3D operand")
    if bias is not None:
        check(a.dim() == 2, "a 2D input if it has a bias")
        check(bias.shape == (groups, b.shape[-1]), "a bias with N values for each group")

    if a.dim() == 3 and b.dim() == 2:  # the groups divide N
        return a.shape[1], b.shape[1]
    return Inputs(a, b, group_ends=offs).output_size()


def complete(inputs: Inputs, out_dtype: torch.dtype, product: Callable[[], Tensor]) -> Tensor:
    """Runs PyTorch's grouped product, and makes its result the one that gemmtune would give."""
    a, b, bias, offs = inputs.a, inputs.b, inputs.bias, inputs.group_ends
    size = output_size(a, b, offs, bias)  # this checks the bias, which PyTorch is not shown
    if a.numel() == 0 or b.numel() == 0:
        c = a.new_zeros(size, dtype=out_dtype)  # PyTorch refuses the strides of some empty tensors
    else:
        c = product().contiguous()  # PyTorch pads rows, but torch.compile expects them packed
    if offs is None or c.numel() == 0:
        return c

    # PyTorch takes no bias, and some of its versions do not write the matrix of an empty group.
    if c.dim() == 3:
        is_empty = offs.diff(prepend=offs.new_zeros(1)) <= 0
        c.masked_fill_(is_empty[:, None, None], 0)
        return c if bias is None else c.add_(bias[:, None])
    if bias is None:
        return c
    rows = torch.arange(len(c), dtype=offs.dtype, device=offs.device)
    return c.add_(bias[torch.searchsorted(offs[:-1], rows, right=True)])
