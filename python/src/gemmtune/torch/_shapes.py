"""Translates the tensors of an operator's call to a gemmtune shape.

Each function returns a part of the shape string, or raises Unsupported with the reason.
"""

import torch
from torch import Tensor

from gemmtune._c import Inputs, Unsupported, layout
from gemmtune.torch._epilogues import activated_size
from gemmtune.torch._scalings import scalings

PLAIN_TYPES = {torch.bfloat16: "bf16", torch.float16: "f16", torch.float32: "f32"}
FP8_TYPES = {torch.float8_e4m3fn: "e4m3", torch.float8_e5m2: "e5m2"}
MAX_GROUPS = 1024  # gemm.MaxGroups


def shape_key(
    inputs: Inputs, out_dtype: torch.dtype, epilogue: str | None, batch_invariant: bool
) -> str:
    """Returns the shape string that gemmtune_dispatch takes."""
    a, b, bias, scale_a, scale_b, ends, _ = inputs
    if _is_linear(inputs):  # its leading dimensions are packed, and all count as rows
        inputs = inputs._replace(a=a.unsqueeze(0).flatten(0, -2))
    parts = [_sizes(inputs), _types(inputs, out_dtype), _layouts(inputs)]
    if ends is not None:
        parts.append(_groups(b, ends))
    if scale_a is not None and scale_b is not None:
        pair = scalings(a, b, scale_a, scale_b, batch_invariant)
        parts.append("scale_a={}:scale_b={}".format(*pair))

    steps = []
    if bias is not None:
        n = b.shape[-1]
        fits = bias.numel() == n if ends is None else bias.shape == (len(ends), n)
        if not fits or bias.dtype != out_dtype or not bias.is_contiguous():
            raise Unsupported("bias")
        steps.append("bias")
    if epilogue is not None:
        activated_size(inputs.output_size(), out_dtype, epilogue)  # this checks the epilogue
        steps.append(epilogue)
    if steps:
        parts.append(f"epilogue={'_'.join(steps)}")
    return ":".join(parts)


def _is_linear(inputs: Inputs) -> bool:
    return inputs.scale_a is None and inputs.group_ends is None


def _sizes(inputs: Inputs) -> str:
    a, b = inputs.a, inputs.b
    if inputs.group_ends is None:
        b_dims = [2]
    elif inputs.scale_a is None:
        b_dims = [2, 3]
    else:
        b_dims = [3]  # groups that divide K cannot have scales
    if a.dim() != 2 or b.dim() not in b_dims:
        raise Unsupported("dimensions")
    if a.shape[1] != b.shape[-2] or 0 in (*a.shape, *b.shape):
        raise Unsupported("dimensions")
    return f"{a.shape[0]}x{b.shape[-1]}x{a.shape[1]}"


def _types(inputs: Inputs, out_dtype: torch.dtype) -> str:
    type_a, type_b = inputs.a.dtype, inputs.b.dtype
    if inputs.scale_a is None:
        if type_a not in PLAIN_TYPES or type_b != type_a:
            raise Unsupported("type")
        names, out_dtypes = PLAIN_TYPES[type_a], [type_a, torch.float32]
    else:
        if type_a not in FP8_TYPES or type_b not in FP8_TYPES:
            raise Unsupported("type")
        names, out_dtypes = f"{FP8_TYPES[type_a]}:type_b={FP8_TYPES[type_b]}", list(PLAIN_TYPES)
    if out_dtype not in out_dtypes:
        raise Unsupported("out_dtype")
    return f"{names}:out={PLAIN_TYPES[out_dtype]}"


def _layouts(inputs: Inputs) -> str:
    if inputs.scale_a is not None:
        allowed = ["nt"]  # FP8 tensor cores need K to be contiguous in both
    elif _is_linear(inputs):
        allowed = ["nt", "nn", "tn", "tt"]
    elif inputs.b.dim() == 3:
        allowed = ["nt", "nn"]
    else:
        allowed = ["tn"]
    # A matrix with one row or column is in both orders, so each allowed layout is tried in turn.
    for letters in allowed:
        order_a, lda = layout(inputs.a.mT if letters[0] == "t" else inputs.a)
        order_b, ldb = layout(inputs.b.mT if letters[1] == "t" else inputs.b)
        if order_a == order_b == "n":
            return f"{letters}:lda={lda}:ldb={ldb}"
    raise Unsupported("strides")


def _groups(b: Tensor, ends: Tensor) -> str:
    if ends.dim() != 1 or ends.dtype != torch.int32:
        raise Unsupported("offs")
    groups = len(ends)
    if not 1 <= groups <= MAX_GROUPS or (b.dim() == 3 and len(b) != groups):
        raise Unsupported("number of groups")
    if b.dim() == 2 or groups == 1:
        return f"groups={groups}"
    if b.stride(0) == 0:  # gemmtune's groups cannot share one matrix
        raise Unsupported("strides")
    return f"groups={groups}:stride_b={b.stride(0)}"
