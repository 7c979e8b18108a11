"""Times rivals against each other, in eager mode or replayed from CUDA graphs."""

import statistics
from collections.abc import Callable, Mapping
from typing import TypeVar

import torch

from report import seconds_of

Result = TypeVar("Result")
# About a millisecond, in which the host enqueues the graph, so that its launch is not timed.
HEAD_START_CYCLES = 2_000_000


def race(
    rivals: Mapping[str, Callable[[], Result]], rounds: int, in_graphs: bool
) -> tuple[dict[str, float], dict[str, Result]]:
    """Returns each rival's median seconds, and the result of its last timed run."""
    # The first run tunes and loads kernels, which cannot be done during a capture.
    results = {name: rival() for name, rival in rivals.items()}
    graphs = {name: torch.cuda.CUDAGraph() for name in rivals if in_graphs}
    for name, graph in graphs.items():
        with torch.cuda.graph(graph):
            results[name] = rivals[name]()

    def sample(name: str) -> float:
        def run_and_wait() -> None:
            results[name] = rivals[name]()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()

        return seconds_of_replay(graphs[name]) if in_graphs else seconds_of(run_and_wait)

    names = list(rivals)
    for name in names:
        sample(name)  # a graph's first replay also uploads it
    samples: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(rounds):
        for name in names:
            samples[name].append(sample(name))
        names.reverse()  # so that drift in the GPU's clock favors no rival
    return {name: statistics.median(times) for name, times in samples.items()}, results


def seconds_of_replay(graph: torch.cuda.CUDAGraph) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(HEAD_START_CYCLES)
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000
