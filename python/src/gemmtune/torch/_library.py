"""Registers an operator with torch.library."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable[..., Any])


def operator(fake: Callable[..., Any]) -> Callable[[Function], Function]:
    """Makes a function the operator gemmtune::<its name>, and keeps its signature and docstring.

    fake returns an empty output for the same arguments. torch.compile calls it while it traces.
    """

    def register(function: Function) -> Function:
        name = f"gemmtune::{function.__name__}"
        registered = torch.library.custom_op(name, function, mutates_args=())
        registered.register_fake(fake)
        registered.__doc__ = function.__doc__
        return cast(Function, registered)

    return register
