"""Times competing functions in alternation, so that thermal throttling affects them equally."""

import statistics
from collections.abc import Callable, Sequence

import torch


def alternate(rivals: Sequence[Callable[[], object]], rounds: int, calls: int) -> list[float]:
    """Returns each rival's median GPU time per call, in seconds, after one warm-up call."""
    for rival in rivals:
        rival()
    marks: list[list[tuple[torch.Event, torch.Event]]] = [[] for _ in rivals]
    for turn in range(rounds):
        # The order rotates and reverses, so that no rival always runs after the same rival.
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
