"""Runs the experts of Hugging Face's mixture-of-experts models on gemmtune.torch.grouped_mm.

Importing this module registers the experts implementation "gemmtune" with transformers:

    import gemmtune.transformers

    model = AutoModelForCausalLM.from_pretrained(name, experts_implementation="gemmtune")
    model.set_experts_implementation("gemmtune")  # or this, for a model that is already loaded
"""

from typing import Any

import torch
from torch import Tensor

from gemmtune import _c
from gemmtune.torch import grouped_mm

try:
    from transformers.activations import SiLUActivation
    from transformers.integrations import moe
except ImportError as error:
    error.add_note("gemmtune.transformers needs the package transformers, version 5.17 or later.")
    raise

__all__ = ["experts_forward"]

# torch.compile calls this once, and does not trace it.
_wants_batch_invariance = torch.compiler.assume_constant_result(_c.wants_batch_invariance)


def experts_forward(
    experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """Returns, for each token, the weighted sum of the outputs of the experts that it chose.

    experts is a module that transformers has decorated with use_experts_implementation. Nothing
    here waits for the GPU, so a CUDA graph can capture it.
    """
    tokens, top_k = top_k_index.shape
    count = experts.down_proj.shape[0]
    choices, order = top_k_index.flatten().sort(stable=True)
    ids = torch.arange(count, dtype=choices.dtype, device=choices.device)
    ends = torch.searchsorted(choices, ids, right=True, out_int32=True)

    rows: Tensor = hidden_states[order // top_k]
    if _fuses_swiglu(experts, rows):
        rows = _project(experts, "gate_up_proj", rows, ends, "swiglu")
    elif experts.has_gate:
        rows = experts._apply_gate(_project(experts, "gate_up_proj", rows, ends))
    else:
        rows = experts.act_fn(_project(experts, "up_proj", rows, ends))
    rows = _project(experts, "down_proj", rows, ends)

    # Putting the rows back and summing them gives the same bits on every run, unlike index_add.
    outputs = torch.empty_like(rows).index_copy_(0, order, rows).unflatten(0, (tokens, top_k))
    # Under expert parallelism, an index past the last expert stands for another rank's expert.
    # Its row sorts past the last end, so it is uninitialized, and a weight of zero is not enough.
    outputs = outputs.masked_fill((top_k_index >= count).unsqueeze(-1), 0)
    combined: Tensor = (outputs * top_k_weights.unsqueeze(-1)).sum(1)
    return combined.to(hidden_states.dtype)


def _fuses_swiglu(experts: Any, rows: Tensor) -> bool:
    """Reports whether the experts' gate is to be computed by the GEMM's epilogue."""
    is_swiglu = (
        experts.has_gate
        and experts.is_concatenated
        # Some models clamp or scale their gate, in a method of their own.
        and type(experts)._apply_gate is getattr(moe, "_default_apply_gate", None)
        and type(experts.act_fn) in (SiLUActivation, torch.nn.SiLU)
    )
    if not is_swiglu:
        return False
    # The epilogue's gradient costs another GEMM. Only keeping the bits of inference is worth it.
    needs_gradient = torch.is_grad_enabled() and any(
        t.requires_grad for t in (rows, *experts.parameters())
    )
    return not needs_gradient or _wants_batch_invariance()


def _project(
    experts: Any, name: str, rows: Tensor, ends: Tensor, epilogue: str | None = None
) -> Tensor:
    """Applies each expert's linear layer of a given name to that expert's rows."""
    weight: Tensor = getattr(experts, name)
    bias = getattr(experts, f"{name}_bias") if experts.has_bias else None
    if not torch.is_autocast_enabled(rows.device.type):
        rows = rows.to(weight.dtype)  # some models keep their activations in FP32
    matrices = weight if experts.is_transposed else weight.mT
    return grouped_mm(rows, matrices, ends, bias, epilogue=epilogue)


moe.ALL_EXPERTS_FUNCTIONS.register("gemmtune", experts_forward)
