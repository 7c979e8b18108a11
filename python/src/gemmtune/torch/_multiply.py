"""Runs an operator's call on gemmtune, or else leaves it to PyTorch and counts it."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

from gemmtune._c import Inputs, Unsupported
from gemmtune.torch._engines import engine_for
from gemmtune.torch._shapes import shape_key

fallbacks: Counter[str] = Counter()
"""Counts the calls that went to PyTorch's own kernels, by reason."""


def multiply(
    inputs: Inputs,
    out_dtype: torch.dtype,
    *,
    refusal: str,
    fallback_name: str,
    fallback: Callable[[], Tensor],
) -> Tensor:
    """Returns the product of the inputs, from fallback if gemmtune cannot run it.

    refusal, unless it is empty, is a reason to fall back that the inputs do not show.
    """
    reason = refusal
    if not reason:
        try:
            engine = engine_for(inputs)
            return engine.multiply(inputs, out_dtype, lambda: shape_key(inputs, out_dtype))
        except Unsupported as error:
            reason = str(error)

    fallbacks[reason] += 1
    try:
        return fallback()
    except (RuntimeError, ValueError) as error:
        # PyTorch refuses some calls that gemmtune takes at other times, so give both reasons.
        error.add_note(f"gemmtune left this call to {fallback_name}. Its reason: {reason}.")
        raise
