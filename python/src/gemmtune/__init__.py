"""Tuned GEMM kernels for Python programs that call cuBLAS.

Import this package before PyTorch or CuPy, and their cuBLAS calls use gemmtune's decisions:

    import gemmtune
    import torch

GEMMTUNE_PRELOAD=0 turns that off. The module gemmtune.torch has operators for PyTorch, and
gemmtune.transformers runs the experts of Hugging Face's models on them.
"""

from gemmtune import _preload
from gemmtune._preload import PreloadWarning

__all__ = ["PreloadWarning"]

_preload.enable()
