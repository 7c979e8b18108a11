"""The activations that an operator can fuse, in PyTorch's terms for fallbacks and gradients."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Activation(NamedTuple):
    forward: Callable[[Tensor], Tensor]
    backward: Callable[[Tensor, Tensor], Tensor]  # takes the input and the output's gradient


def _silu_backward(z: Tensor, dy: Tensor) -> Tensor:
    sigmoid = z.sigmoid()  # aten.silu_backward has no gradient of its own
    return dy * sigmoid * (1 + z * (1 - sigmoid))


def _swiglu(z: Tensor) -> Tensor:
    gate, up = z.tensor_split(2, -1)
    return functional.silu(gate) * up


def _swiglu_backward(z: Tensor, dy: Tensor) -> Tensor:
    gate, up = z.tensor_split(2, -1)
    return torch.cat([_silu_backward(gate, dy * up), dy * functional.silu(gate)], -1)


ACTIVATIONS = {
    "relu": Activation(torch.relu, lambda z, dy: dy.masked_fill(z <= 0, 0)),
    "gelu": Activation(
        lambda z: functional.gelu(z, approximate="tanh"),
        lambda z, dy: torch.ops.aten.gelu_backward(dy, z, approximate="tanh"),
    ),
    "silu": Activation(functional.silu, _silu_backward),
    "swiglu": Activation(_swiglu, _swiglu_backward),
}


def activated_size(size: Sequence[int], dtype: torch.dtype, epilogue: str | None) -> Sequence[int]:
    """Returns the size of a product after its epilogue, or raises an error if it can have none."""
    if epilogue is None:
        return size
    if epilogue not in ACTIVATIONS:
        raise RuntimeError(f"the epilogue must be None or in {list(ACTIVATIONS)}, not {epilogue!r}")
    if not dtype.is_floating_point or dtype.itemsize == 1:
        raise RuntimeError(f"an epilogue needs a float result of 16 bits or more, not {dtype}")
    if epilogue != "swiglu":
        return size
    if size[-1] % 2 != 0:
        raise RuntimeError(f"swiglu needs an even N, half of it for the gate, and got {size[-1]}")
    return (*size[:-1], size[-1] // 2)


def activate(z: Tensor, epilogue: str | None) -> Tensor:
    """Applies an epilogue with PyTorch's kernels."""
    if epilogue is None:
        return z
    activated_size(z.shape, z.dtype, epilogue)
    return ACTIVATIONS[epilogue].forward(z)


def gradient_before(epilogue: str, z: Tensor, dy: Tensor) -> Tensor:
    """Returns the gradient of an epilogue's input z, given that of its output. It rounds once."""
    wide = torch.promote_types(z.dtype, torch.float32)
    return ACTIVATIONS[epilogue].backward(z.to(wide), dy.to(wide)).to(z.dtype)
