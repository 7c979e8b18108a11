"""Times rivals in alternation, so that the GPU's heat touches them alike."""

import statistics
from collections.abc import Callable, Sequence

import torch


def alternate(rivals: Sequence[Callable[[], object]], rounds: int, calls: int) -> list[float]:
    """Returns each rival's median seconds a call, on the GPU's clock. Each is warmed up first."""
    for rival in rivals:
        rival()
    marks: list[list[tuple[torch.Event, torch.Event]]] = [[] for _ in rivals]
    for turn in range(rounds):
        # The order rotates and reverses, so that none always follows the same other.
        order = [(turn // 2 + i) % len(rivals) for i in range(len(rivals))]
        for i in reversed(order) if turn % 2 else order:
            start, stop = (torch.Event("cuda", enable_timing=True) for _ in range(2))
            start.record()
            for _ in range(calls):
                rivals[i]()
            stop.record()
            marks[i].append((start, stop))
    torch.cuda.synchronize()
    return [statistics.median(a.elapsed_time(b) for a, b in m) / 1e3 / calls for m in marks]
