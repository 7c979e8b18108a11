"""Puts the preload library in front of cuBLAS, in a process that has already started."""

import ctypes
import os
import warnings

from gemmtune import _binaries

CUBLAS_LIBRARIES = ("libcublas.so.12", "libcublas.so.13", "libcublasLt.so.12", "libcublasLt.so.13")


class PreloadWarning(RuntimeWarning):
    """gemmtune was imported too late to take the program's cuBLAS calls."""


def enable() -> None:
    """Loads the preload library, unless it is turned off, is loaded already, or comes too late."""
    if not _wanted() or _binaries.loaded_preload_library():
        return
    if any(_is_loaded(name) for name in CUBLAS_LIBRARIES):
        warnings.warn(
            "gemmtune cannot take this program's cuBLAS calls, because cuBLAS was loaded first. "
            "Import gemmtune before torch or cupy, or run 'tune exec -- python ...'. "
            "The operators of gemmtune.torch work either way. "
            "If you want only those, set GEMMTUNE_PRELOAD=0 to turn this warning off.",
            PreloadWarning,
            stacklevel=3,  # the program's import statement
        )
        return
    # Libraries that are loaded later look for cuBLAS's functions among the global symbols first.
    ctypes.CDLL(str(_binaries.packaged("libgemmtune_preload.so")), mode=os.RTLD_GLOBAL)


def _wanted() -> bool:
    value = os.environ.get("GEMMTUNE_PRELOAD", "")
    if value.lower() not in ("", "1", "true", "0", "false"):
        raise ValueError(f"GEMMTUNE_PRELOAD must be 0 or 1, and is {value!r}")
    return value.lower() not in ("0", "false")


def _is_loaded(soname: str) -> bool:
    try:
        ctypes.CDLL(soname, mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return True
