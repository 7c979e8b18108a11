"""The engines that all operators share: one for each device, opened when it is first used."""

import math
import threading
import time

import torch

from gemmtune import _binaries, _c

_engines: dict[torch.device, _c.Engine] = {}
_opening = threading.Lock()


def engine_for(inputs: _c.Inputs) -> _c.Engine:
    """Returns the engine of the device that holds the inputs, or raises Unsupported."""
    device = inputs.a.device
    for t in inputs[1:]:
        if t is not None and t.device != device:
            raise _c.Unsupported("device")
    return _engines.get(device) or _open(device)


def is_batch_invariant(device: torch.device) -> bool:
    """Reports whether a device's engine is batch-invariant, or would be if it were opened now."""
    engine = _engines.get(device)
    return engine.batch_invariant if engine else _c.wants_batch_invariance()


def _open(device: torch.device) -> _c.Engine:
    if device.type not in ("cuda", "cpu"):
        raise _c.Unsupported("device")
    _c.refuse_during_capture(device)
    with _opening:
        if device not in _engines:
            _c.default_library = str(_binaries.engine_library())
            # The number of tokens keeps changing, so a shape may borrow from a similar one.
            _engines[device] = _c.Engine(device, exact=False)
        return _engines[device]


def drain(timeout: float = math.inf) -> bool:
    """Tunes the shapes that are queued under GEMMTUNE_ON_MISS=background.

    It stops after timeout seconds, and returns whether no shape is left.
    """
    deadline = time.monotonic() + timeout
    emptied = [engine.drain(deadline - time.monotonic()) for engine in list(_engines.values())]
    return all(emptied)


def descriptions() -> list[str]:
    """Returns a line for each shape that has run, with its winner and the decision's source."""
    return [line for engine in list(_engines.values()) for line in engine.descriptions()]
