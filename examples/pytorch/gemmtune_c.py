"""A ctypes binding of gemmtune.h, and an Engine that runs PyTorch's tensors through it.

$GEMMTUNE_LIBRARY gives the library's path. If it is not set, the loader looks for libgemmtune.so.

The package gemmtune includes this file through a link, as gemmtune._c. People also copy the file
beside gemmtune_torch.py, so it must import nothing else of the project. Only Engine needs PyTorch.
"""

from __future__ import annotations

import ctypes
import functools
import math
import os
import time
import warnings
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_double, c_float, c_int64, c_size_t, c_uint64, c_void_p
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import torch
    from torch import Tensor

VERSION = 1  # the GEMMTUNE_VERSION that this binding needs
MISS = 3  # the status GEMMTUNE_MISS
TIMEOUT = 6  # the status GEMMTUNE_TIMEOUT
NOT_INVARIANT = 7  # the status GEMMTUNE_NOT_INVARIANT
RECHECK_SECONDS = 1.0  # how often a shape that is being tuned in the background is dispatched again

default_library = "libgemmtune.so"  # what load opens if $GEMMTUNE_LIBRARY is not set


class Error(RuntimeError):
    """A failed call, with its gemmtune_status."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


class Options(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        *((name, c_char_p) for name in ("device", "db", "effort", "on_miss")),
        ("no_borrow", c_int64),
        ("batch_invariant", c_int64),
    )


def buffers(*names: str) -> list[tuple[str, type[c_void_p] | type[c_size_t]]]:
    """Flattens each gemmtune_buffer into two fields, which ctypes fills several times faster."""
    fields: list[tuple[str, type[c_void_p] | type[c_size_t]]] = []
    for name in names:
        fields += [(name, c_void_p), (f"{name}_bytes", c_size_t)]
    return fields


class Operands(ctypes.Structure):
    _fields_ = (*buffers("a", "b", "c", "bias", "workspace"), ("alpha", c_float), ("beta", c_float))


class Operands2(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        *Operands._fields_,
        *buffers("scale_a", "scale_b"),
        ("constant_b", c_int64),
        *buffers("group_ends", "residual"),
    )


class Description(ctypes.Structure):
    _fields_ = (
        *((name, c_char_p) for name in ("shape", "winner", "source", "unsettled")),
        ("us", c_double),
        ("default_us", c_double),
        ("workspace_bytes", c_size_t),
    )


@functools.cache
def load() -> ctypes.CDLL:
    """Returns the library, whose functions raise an Error in place of returning a status."""
    lib = ctypes.CDLL(os.environ.get("GEMMTUNE_LIBRARY") or default_library)
    if lib.gemmtune_version() < VERSION:
        raise OSError(f"libgemmtune has version {lib.gemmtune_version()}, and this needs {VERSION}")
    if not hasattr(lib, "gemmtune_run2"):  # new functions do not change the version
        raise OSError("libgemmtune is too old for this binding: it lacks gemmtune_run2")
    lib.gemmtune_last_error.restype = c_char_p

    def check(status: int) -> int:
        if status:
            raise Error(status, lib.gemmtune_last_error().decode(errors="replace"))
        return status

    handle = c_uint64
    for name, arguments in {
        "open": [POINTER(Options), POINTER(handle)],
        "warnings": [handle, POINTER(c_char_p)],
        "preload": [handle],
        "borrow_stream": [handle, c_size_t, POINTER(handle)],
        "dispatch": [handle, c_char_p, POINTER(handle)],
        "drain": [handle, c_int64],
        "run": [handle, handle, POINTER(Operands)],
        "run2": [handle, handle, POINTER(Operands2)],
        "describe": [handle, POINTER(Description)],
        "close": [handle],
    }.items():
        function = getattr(lib, f"gemmtune_{name}")
        function.argtypes, function.restype = arguments, check
    return lib


def create(name: str, *arguments: object) -> int:
    """Calls gemmtune_<name>, whose last argument receives a new handle, and returns the handle."""
    handle = c_uint64()
    getattr(load(), f"gemmtune_{name}")(*arguments, handle)
    return handle.value


def source_of(plan: int) -> str:
    """Returns where a plan's kernel came from, such as "tuned" or "untuned"."""
    description = Description()
    load().gemmtune_describe(plan, description)
    return str(description.source.decode())


def warnings_of(engine: int) -> str:
    """Returns a line for each thing that an engine could not load, and for stale decisions."""
    text = c_char_p()
    load().gemmtune_warnings(engine, text)
    return (text.value or b"").decode(errors="replace").strip()


class Unsupported(Exception):
    """Raised when a product must fall back to PyTorch's kernel. The message is the reason."""


def wants_batch_invariance() -> bool:
    """Reports whether $GEMMTUNE_BATCH_INVARIANT is set, in any spelling that the library takes."""
    return os.environ.get("GEMMTUNE_BATCH_INVARIANT", "").lower() in ("1", "t", "true")


def refuse_fallback(a: Tensor, b: Tensor, fallback_name: str, reason: str) -> None:
    """Raises the error for a batch-invariant product that is left to PyTorch, if it has terms."""
    if a.numel() and b.numel():
        raise Error(
            NOT_INVARIANT,
            f"GEMMTUNE_BATCH_INVARIANT is set, so gemmtune cannot leave this call to "
            f"{fallback_name}, which would give other bits. Its reason: {reason}.",
        )


def layout(t: Tensor) -> tuple[str, int]:
    """Returns whether a matrix is stored transposed, as "n" or "t", and its leading dimension."""
    (rows, cols), (down, across) = t.shape[-2:], t.stride()[-2:]
    if (across == 1 or cols == 1) and (down >= cols or rows == 1):
        return "n", down if rows > 1 else cols
    if (down == 1 or rows == 1) and (across >= rows or cols == 1):
        return "t", across if cols > 1 else rows
    raise Unsupported("strides")


def extent(t: Tensor) -> int:
    """Returns the bytes from a tensor's first element to the end of its last."""
    last = sum((size - 1) * stride for size, stride in zip(t.shape, t.stride(), strict=True))
    return (last + 1) * t.element_size()


def capturing(device: torch.device) -> bool:
    """Reports whether the device's current stream is being captured in a CUDA graph."""
    import torch

    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


def refuse_during_capture(device: torch.device) -> None:
    """Guards the set-up for a new shape, which may wait for the GPU and so spoil a capture."""
    if capturing(device):
        raise Unsupported("a new shape during graph capture")


class Inputs(NamedTuple):
    """The tensors that a GEMM reads. Each has the name of its field in Operands2."""

    a: Tensor
    b: Tensor
    bias: Tensor | None = None
    scale_a: Tensor | None = None
    scale_b: Tensor | None = None
    group_ends: Tensor | None = None
    residual: Tensor | None = None

    def output_size(self, epilogue: str | None = None) -> tuple[int, ...]:
        n = self.b.shape[-1]
        size = (*self.a.shape[:-1], n // 2 if epilogue == "swiglu" else n)
        if self.group_ends is not None and self.b.dim() == 2:  # the groups divide K
            return (self.group_ends.shape[0], *size)
        return size


class Call(NamedTuple):
    """What is the same for all inputs that have the same sizes, strides and types."""

    key: str  # the shape, as gemmtune_dispatch takes it
    size: tuple[int, ...]  # the output tensor's size
    operands: bytes  # an Operands2 that lacks only its addresses


def operands_without_addresses(inputs: Inputs, output_bytes: int) -> bytes:
    """Returns an Operands2 with every size and scalar. The stream gives the workspace."""
    sizes = {f"{name}_bytes": extent(t) for name, t in inputs._asdict().items() if t is not None}
    # constant_b stays zero, because only the owner of the weights could promise it.
    beta = 0 if inputs.residual is None else 1
    size = ctypes.sizeof(Operands2)
    return bytes(Operands2(size=size, c_bytes=output_bytes, alpha=1, beta=beta, **sizes))


class Plan(NamedTuple):
    """The answer of gemmtune_dispatch for one shape."""

    handle: int | None  # None if the shape is not tuned, and the policy is "fail"
    recheck_at: float | None = None  # when to look for the winner, by time.monotonic


class Engine:
    """An engine for one PyTorch device, which keeps a handle for each plan and each stream.

    If exact is false, a shape may borrow the decision of a similar shape.
    on_miss is the policy for a new shape, and defaults to $GEMMTUNE_ON_MISS.
    The attribute batch_invariant is what $GEMMTUNE_BATCH_INVARIANT said when it was opened.
    """

    def __init__(self, device: torch.device, *, exact: bool, on_miss: str = "") -> None:
        import torch

        self._device = device
        self._cuda = torch.cuda if device.type == "cuda" else None
        # torch.cuda.current_stream builds a Stream object, which is too slow for every call.
        self._raw_stream: Callable[[], int] = (
            functools.partial(torch._C._cuda_getCurrentRawStream, device.index or 0)
            if self._cuda
            else lambda: 0
        )
        self.batch_invariant = wants_batch_invariance()
        on_miss = on_miss or os.environ.get("GEMMTUNE_ON_MISS", "")
        self._policy = on_miss or "tune"
        options = Options(
            size=ctypes.sizeof(Options),
            device=(str(device) if self._cuda else "host").encode(),
            on_miss=on_miss.encode(),
            no_borrow=exact,
            batch_invariant=self.batch_invariant,
        )
        self._handle = create("open", options)
        if text := warnings_of(self._handle):
            warnings.warn(f"gemmtune is {text}", RuntimeWarning, stacklevel=3)
        self._run = load().gemmtune_run2
        self._calls: dict[tuple[object, ...], Call] = {}
        self._plans: dict[str, Plan] = {}
        self._streams: dict[int, int] = {}

    def close(self) -> None:
        """Frees the engine, with its plans and streams."""
        load().gemmtune_close(self._handle)

    def multiply(
        self,
        inputs: Inputs,
        out_dtype: torch.dtype,
        key: Callable[[], str],
        tf32: bool = False,
        epilogue: str | None = None,
    ) -> Tensor:
        """Enqueues the GEMM on the current stream and returns its output, or raises Unsupported.

        key checks the inputs and returns their shape. That is slow, so it is called only once for
        each combination of the inputs' sizes, strides and types with the other arguments.
        epilogue is the shape's activation. A residual must be packed, as the output is.
        """
        signature = (
            out_dtype,
            tf32,
            epilogue,
            *[t is None or (t.shape, t.stride(), t.dtype) for t in inputs],
        )
        call = self._calls.get(signature)
        if call is None:
            shape, size = key(), inputs.output_size(epilogue)
            template = operands_without_addresses(inputs, math.prod(size) * out_dtype.itemsize)
            call = self._calls[signature] = Call(shape, size, template)
        plan = self._plan(call.key)

        c = inputs.a.new_empty(call.size, dtype=out_dtype)
        operands = Operands2.from_buffer_copy(call.operands)
        operands.c = c.data_ptr()
        for name, t in zip(Inputs._fields, inputs, strict=True):
            if t is not None:
                setattr(operands, name, t.data_ptr())
        self._run(plan, self._stream(), operands)
        return c

    def drain(self, timeout: float) -> bool:
        """Tunes the queued shapes for at most timeout seconds, and returns whether none is left."""
        if self._policy != "background":
            return True
        self._make_room_to_tune()
        milliseconds = math.ceil(min(max(timeout, 0) * 1000, 2**63 - 1))
        try:
            load().gemmtune_drain(self._handle, milliseconds)
        except Error as error:
            if error.status != TIMEOUT:
                raise
            return False
        finally:
            for key, plan in list(self._plans.items()):
                if plan.recheck_at is not None:
                    self._plans[key] = self._recheck(key, plan)
        return True

    def descriptions(self) -> list[str]:
        """Returns a line for each plan, with its shape, its winner and the decision's source."""
        lines, d = [], Description()
        for plan in list(self._plans.values()):
            if plan.handle is not None:
                load().gemmtune_describe(plan.handle, d)
                lines.append(b" ".join([d.shape, d.winner, d.source, d.unsettled]).decode().strip())
        return lines

    def _plan(self, key: str) -> int:
        """Returns the handle of a shape's plan. A miss is remembered too, so it is paid once."""
        plan = self._plans.get(key)
        if plan is None:
            refuse_during_capture(self._device)
            if self._policy == "tune":
                self._make_room_to_tune()
            plan = self._plans[key] = self._dispatch(key)
        elif plan.recheck_at is not None and time.monotonic() >= plan.recheck_at:
            plan = self._plans[key] = self._recheck(key, plan)
        if plan.handle is None:
            raise Unsupported("not tuned")
        return plan.handle

    def _dispatch(self, key: str) -> Plan:
        try:
            handle = create("dispatch", self._handle, key.encode())
        except Error as error:
            if error.status == MISS:
                return Plan(None)
            raise
        if self._policy == "background" and source_of(handle) in ("untuned", "stale"):
            return Plan(handle, time.monotonic() + RECHECK_SECONDS)
        return Plan(handle)

    def _recheck(self, key: str, plan: Plan) -> Plan:
        """Returns the winner's plan if the shape has been tuned since, and else the same kernel."""
        if capturing(self._device):
            return plan
        latest = self._dispatch(key)
        if latest.recheck_at is None:
            # The old handle stays open, because a captured graph or another thread may use it.
            return latest
        load().gemmtune_close(latest.handle)
        return Plan(plan.handle, latest.recheck_at)

    def _make_room_to_tune(self) -> None:
        """Tuning needs an idle GPU, and free memory for its scratch buffers."""
        if self._cuda:
            self._cuda.synchronize(self._device)
            self._cuda.empty_cache()

    def _stream(self) -> int:
        raw = self._raw_stream()
        if raw not in self._streams:
            self._streams[raw] = create("borrow_stream", self._handle, raw)
        return self._streams[raw]
