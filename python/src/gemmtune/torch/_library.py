"""Registers an operator with torch.library.

torch.library.custom_op would do the same, but it enters Python twice for each eager call, and
checks the result each time. That takes longer than a small GEMM does.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch._compile import _disable_dynamo
from torch.autograd import forward_ad

Function = TypeVar("Function", bound=Callable[..., Tensor])

# If one of these is the next dispatch key, no trace, mode or tensor subclass has to see the call.
BACKENDS = (DispatchKey.CUDA, DispatchKey.CPU)

_library = torch.library.Library("gemmtune", "FRAGMENT")


class Gradient(NamedTuple):
    """The two halves of an autograd.Function. Both see every argument, by its position."""

    save: Callable[..., None]  # takes the context and the arguments
    backward: Callable[[Any, Tensor], tuple[Tensor | None, ...]]


def operator(
    fake: Callable[..., Tensor],
    gradient: Gradient | None = None,
    autocast: Callable[..., Tensor] | None = None,
) -> Callable[[Function], Function]:
    """Makes a function the operator gemmtune::<its name>, and keeps its signature and docstring.

    fake returns an empty output for the same arguments. torch.compile calls it while it traces.
    autocast takes the type of an autocast region and then the arguments, and calls the operator.
    """

    def register(function: Function) -> Function:
        name = function.__name__
        schema = torch.library.infer_schema(function, mutates_args=(), op_name=name)
        _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
        op = getattr(torch.ops.gemmtune, name).default
        op.__doc__ = function.__doc__

        # Dynamo must not trace the kernel if it is called from a frame that was not compiled.
        kernel = _disable_dynamo(function)
        _library.impl(name, kernel, "CompositeExplicitAutograd")
        torch.library.register_fake(op, fake, lib=_library)
        record = _recorder(op, function, gradient)
        _library.impl(name, _autograd_kernel(op, kernel, record), "Autograd", with_keyset=True)
        if autocast:
            # torch.library.register_autocast casts to one fixed type, and not to the region's.
            _library.impl(name, partial(_autocast_kernel, autocast, "cpu"), "AutocastCPU")
            _library.impl(name, partial(_autocast_kernel, autocast, "cuda"), "AutocastCUDA")
        return cast(Function, op)

    return register


def _autograd_kernel(
    op: Any, kernel: Callable[..., Tensor], record: Callable[..., Tensor]
) -> Callable[..., Any]:
    def run(keys: DispatchKeySet, *args: Any, **kwargs: Any) -> Any:
        # PyTorch would take a result that has no tangent for a constant, whose derivative is zero.
        if forward_ad._current_level >= 0 and any(map(_has_tangent, (*args, *kwargs.values()))):
            raise RuntimeError(f"{op.name()} has no forward-mode derivative")
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*args, **kwargs):
            return record(*args, **kwargs)
        keys = keys & torch._C._after_autograd_keyset
        if keys.highestPriorityTypeId() in BACKENDS:
            return kernel(*args, **kwargs)
        with torch._C._AutoDispatchBelowAutograd():
            return op.redispatch(keys, *args, **kwargs)

    return run


def _has_tangent(value: object) -> bool:
    return isinstance(value, Tensor) and forward_ad.unpack_dual(value).tangent is not None


def _recorder(
    op: Any, function: Callable[..., Tensor], gradient: Gradient | None
) -> Callable[..., Tensor]:
    """Returns a function that calls the operator, and adds the call to autograd's graph."""
    defaults = {name: p.default for name, p in inspect.signature(function).parameters.items()}

    def forward(ctx: Any, *values: Any) -> Any:
        if gradient:
            gradient.save(ctx, *values)
        return op(**dict(zip(defaults, values, strict=True)))

    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        if not gradient:
            raise RuntimeError(f"{op.name()} has no gradient")
        return gradient.backward(ctx, d_output)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    node: Any = type(f"gemmtune_{function.__name__}", (torch.autograd.Function,), methods)

    def record(*args: Any, **kwargs: Any) -> Tensor:
        if torch._C._are_functorch_transforms_active():
            raise RuntimeError(f"torch.func cannot differentiate {op.name()}: use torch.autograd")
        # The dispatcher leaves out arguments that have their defaults, and apply takes no keywords.
        arguments = defaults | dict(zip(defaults, args, strict=False)) | kwargs
        return cast(Tensor, node.apply(*arguments.values()))

    return record


def _autocast_kernel(
    call: Callable[..., Tensor], device_type: str, *args: Any, **kwargs: Any
) -> Tensor:
    dtype = torch.get_autocast_dtype(device_type)
    with torch.autocast(device_type, enabled=False):
        return call(dtype, *args, **kwargs)
