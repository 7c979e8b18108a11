"""Finds tune and the two libraries."""

import ctypes
import os
from pathlib import Path


class _DlInfo(ctypes.Structure):
    """The Dl_info of dlfcn.h."""

    _fields_ = (
        ("dli_fname", ctypes.c_char_p),
        ("dli_fbase", ctypes.c_void_p),
        ("dli_sname", ctypes.c_char_p),
        ("dli_saddr", ctypes.c_void_p),
    )


def packaged(name: str) -> Path:
    """Returns the path of one of the package's own binaries."""
    path = Path(__file__).with_name("lib") / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: install gemmtune with pip, which builds it")
    return path


def loaded_preload_library() -> Path | None:
    """Returns the path of the preload library that is in this process, whoever loaded it."""
    process, info = ctypes.CDLL(None), _DlInfo()
    marker = getattr(process, "gemmtune_preload_marker", None)
    if marker is None or not process.dladdr(marker, ctypes.byref(info)):
        return None
    return Path(os.fsdecode(info.dli_fname)).resolve()


def engine_library() -> Path:
    """Returns the path of the libgemmtune.so that this process should use.

    A preload library from another installation loads the copy beside itself. That copy is
    preferred, because Go does not support two of its runtimes in one process.
    """
    name = "libgemmtune.so"
    preload = loaded_preload_library()
    if preload and preload.with_name(name).exists():
        return preload.with_name(name)
    return packaged(name)
