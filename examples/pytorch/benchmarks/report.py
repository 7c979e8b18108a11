"""What a benchmark program tells compare.py: one line of JSON, printed last."""

import argparse
import dataclasses
import json
import os
import time
from collections.abc import Callable

ROUND_VARIABLE = "BENCHMARK_ROUND"


@dataclasses.dataclass
class Report:
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    # Two runs agree if each result differs by at most the tolerance, as a fraction of its norm.
    results: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    tolerance: float = 0
    # Each counts something unwanted, such as graph breaks, and must not grow.
    counts: dict[str, int] = dataclasses.field(default_factory=dict)

    def print(self) -> None:
        print(json.dumps(dataclasses.asdict(self)))


def current_round() -> int:
    """Returns 0 in the run that tunes, and the number of the round in a measured run."""
    return int(os.environ.get(ROUND_VARIABLE, "0"))


def seconds_of(work: Callable[[], object]) -> float:
    """Times work by the host's clock, so work must wait for the GPU before it returns."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def positive(text: str) -> int:
    """Parses a flag that counts something."""
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


def new_parser(description: str | None) -> argparse.ArgumentParser:
    """Returns a parser with the flag that every program has."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--tiny", action="store_true", help="run a tiny problem on the CPU")
    return parser
