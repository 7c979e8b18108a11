"""Keeps the shape that an operator dispatches the same for every M, but for M itself.

Under batch invariance the engine gives a row the same bits at every M, for one layout and one pair
of scalings. An operator infers those from its tensors, and a tensor with one row fits several.
"""

import torch

from gemmtune._c import Inputs

ALIGNMENT = 16  # some of the kernels that keep the bits need addresses that are multiples of this


def same_for_any_m(inputs: Inputs) -> Inputs:
    """Returns inputs whose A is packed and row-major, and whose scales can be read in one way."""
    a, scale_a, is_grouped = inputs.a, inputs.scale_a, inputs.group_ends is not None
    if is_grouped and inputs.b.dim() == 2:
        return inputs  # the groups divide K, which has only one layout
    if not a.is_contiguous() or a.data_ptr() % ALIGNMENT != 0:
        a = a.clone(memory_format=torch.contiguous_format)

    # With one row, nothing tells such a scale from a row scale. So it is one for every M.
    like_one_row = [(1, 1), (1,)] if is_grouped else [(1, 1)]
    if scale_a is not None and scale_a.shape in like_one_row and a.dim() == 2:
        scale_a = scale_a.expand(len(a), 1).contiguous()
    return inputs._replace(a=a, scale_a=scale_a)
