"""The operator gemmtune::linear, with its gradients."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gemmtune._c import Inputs, Unsupported, layout
from gemmtune.torch._epilogues import activated_size, gradient_before
from gemmtune.torch._library import Gradient, operator
from gemmtune.torch._multiply import multiply
from gemmtune.torch._shapes import PLAIN_TYPES


def _output_size(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    epilogue: str | None,
    residual: Tensor | None,
) -> Sequence[int]:
    """Returns the size of the result, or raises an error if there is no such layer."""

    def bad_call(need: str) -> RuntimeError:
        given = {"input": input, "weight": weight, "bias": bias, "residual": residual}
        found = [f"{k} {v.dtype} {list(v.shape)}" for k, v in given.items() if v is not None]
        return RuntimeError(f"linear needs {need}, and got {', '.join(found)}")

    of_input, of_weight, dtype = input.shape, weight.shape, input.dtype
    if not of_input or len(of_weight) != 2 or of_input[-1] != of_weight[1]:
        raise bad_call("an input of …×K and a weight of N×K")
    size = (*of_input[:-1], of_weight[0])
    if bias is not None and bias.shape != size[-1:]:
        raise bad_call("a bias with N values")
    if residual is not None and epilogue == "swiglu":
        raise bad_call("no residual if the epilogue is swiglu")
    if residual is not None and residual.shape != size:
        raise bad_call("a residual of the result's size")
    for t in (weight, bias, residual):
        if t is not None and t.dtype != dtype:
            raise bad_call("tensors of one type")
    return activated_size(size, dtype, epilogue)


def _empty_output(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    epilogue: str | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    return input.new_empty(_output_size(input, weight, bias, epilogue, residual))


def _save(
    ctx: Any,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    epilogue: str | None,
    residual: Tensor | None,
) -> None:
    ctx.epilogue = epilogue
    if epilogue is not None:
        ctx.save_for_backward(input, weight, bias, residual)
        return
    # Frozen weights need no activations to be kept.
    needs_input, needs_weight, *_ = ctx.needs_input_grad
    ctx.save_for_backward(
        input if needs_weight else None, weight if needs_input else None, None, None
    )


def _backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    input, weight, bias, residual = ctx.saved_tensors
    needs_input, needs_weight, needs_bias, _, needs_residual = ctx.needs_input_grad
    if ctx.epilogue is not None:
        dy = gradient_before(ctx.epilogue, linear(input, weight, bias, residual=residual), dy)
    dy = dy.contiguous()  # the gradient of a sum is broadcast, so its strides are zero
    return (
        linear(dy, weight.mT) if needs_input else None,
        linear(_rows(dy).mT, _rows(input).mT) if needs_weight else None,
        _rows(dy).sum(0) if needs_bias else None,
        None,
        dy if needs_residual else None,
    )


def _rows(t: Tensor) -> Tensor:
    return t.unsqueeze(0).flatten(0, -2)


def _autocast(
    dtype: torch.dtype,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    epilogue: str | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    def cast(t: Any) -> Any:
        return t.to(dtype) if t is not None and t.dtype in PLAIN_TYPES else t

    return linear(cast(input), cast(weight), cast(bias), epilogue=epilogue, residual=cast(residual))


@operator(fake=_empty_output, gradient=Gradient(_save, _backward), autocast=_autocast)
def linear(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    epilogue: str | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """Returns epilogue(input @ weight.T + bias + residual). The residual is inside the epilogue.

    input is …×K, weight is N×K, bias has N values, and residual has the result's size. All are
    bfloat16, float16 or float32. Any other type goes to torch.nn.functional.linear, and is counted
    in gemmtune.torch.fallbacks. Autocast casts all four, as for addmm.

    epilogue is "relu", "gelu" (the tanh form), "silu" or "swiglu". For "swiglu", weight holds the
    gate's N/2 rows and then the up projection's, and the result is silu(gate) * up. It is …×N/2,
    and takes no residual. With an epilogue, the backward pass computes the product again.
    """
    _output_size(input, weight, bias, epilogue, residual)

    def product() -> Tensor:
        z = functional.linear(input, weight, bias)
        # PyTorch may return a view, and autograd would not let the caller change that in place.
        return (z if residual is None else z.add_(residual)).contiguous().detach()

    inputs = Inputs(
        _as_matrix(input),
        _as_matrix(weight).mT,
        None if bias is None else bias.contiguous(),
        residual=None if residual is None else residual.contiguous(),
    )
    return multiply(
        inputs, input.dtype, epilogue, fallback_name="torch.nn.functional.linear", fallback=product
    )


def _as_matrix(t: Tensor) -> Tensor:
    """Returns a tensor if a GEMM can read it in place, and otherwise a packed copy."""
    if t.is_contiguous() or t.dim() != 2:
        return t.contiguous()
    try:
        layout(t)
    except Unsupported:
        return t.contiguous()
    return t
