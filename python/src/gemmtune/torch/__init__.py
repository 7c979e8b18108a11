"""PyTorch operators that run on gemmtune's kernels.

Each is a torch.library operator in the namespace gemmtune, so torch.compile keeps it in its graph.
"""

from gemmtune.torch._engines import descriptions, drain
from gemmtune.torch._grouped_mm import grouped_mm
from gemmtune.torch._linear import linear
from gemmtune.torch._multiply import fallbacks
from gemmtune.torch._scaled_grouped_mm import scaled_grouped_mm
from gemmtune.torch._scaled_mm import scaled_mm

__all__ = [
    "descriptions",
    "drain",
    "fallbacks",
    "grouped_mm",
    "linear",
    "scaled_grouped_mm",
    "scaled_mm",
]
