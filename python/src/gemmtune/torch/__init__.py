"""PyTorch operators that run on gemmtune's kernels.

Each is a torch.library operator in the namespace gemmtune, so torch.compile keeps it in its graph.
"""

from gemmtune.torch._engines import descriptions, drain, fallbacks
from gemmtune.torch._scaled_mm import scaled_mm

__all__ = ["descriptions", "drain", "fallbacks", "scaled_mm"]
