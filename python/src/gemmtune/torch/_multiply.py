"""Runs an operator's call on gemmtune, or else leaves it to PyTorch and counts it."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

from gemmtune._c import Inputs, Unsupported, refuse_fallback
from gemmtune.torch._engines import engine_for, is_batch_invariant
from gemmtune.torch._epilogues import activate
from gemmtune.torch._invariance import same_for_any_m
from gemmtune.torch._shapes import shape_key

fallbacks: Counter[str] = Counter()
"""Counts the calls that went to PyTorch's own kernels, by reason."""


def multiply(
    inputs: Inputs,
    out_dtype: torch.dtype,
    epilogue: str | None,
    *,
    refusal: str = "",
    fallback_name: str,
    fallback: Callable[[], Tensor],
) -> Tensor:
    """Returns the inputs' product after its epilogue, from fallback if gemmtune cannot run it.

    fallback returns the product before the epilogue.
    refusal, unless it is empty, is a reason to fall back that the inputs do not show.
    """
    reason = refusal
    if not reason:
        try:
            engine = engine_for(inputs)
            if engine.batch_invariant:
                inputs = same_for_any_m(inputs)
            return engine.multiply(
                inputs,
                out_dtype,
                lambda: shape_key(inputs, out_dtype, epilogue, engine.batch_invariant),
                epilogue=epilogue,
            )
        except Unsupported as error:
            reason = str(error)

    if is_batch_invariant(inputs.a.device):
        refuse_fallback(inputs.a, inputs.b, fallback_name, reason)
    fallbacks[reason] += 1
    try:
        product = fallback()
    except (RuntimeError, ValueError) as error:
        # PyTorch refuses some calls that gemmtune takes at other times, so give both reasons.
        error.add_note(f"gemmtune left this call to {fallback_name}. Its reason: {reason}.")
        raise
    return activate(product, epilogue)
