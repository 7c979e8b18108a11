"""Times gemmtune's grouped GEMMs against PyTorch's, on the shapes of a CSV file.

Each side is a CUDA graph of several launches. Each launch has its own uneven routing, and weights
that are not in the L2 cache. PyTorch's FP8 has row scales, whatever scales the shape gives ours.
"""

import argparse
import csv
import dataclasses
import functools
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

import cases
from grouped_problem import SCALINGS, Product, routing
from report import new_parser, positive
from timing import race

TYPES = {"bf16": torch.bfloat16, "e4m3": torch.float8_e4m3fn}  # PyTorch has no other grouped kernel
COLUMNS = {"name", "group", "m", "n", "k", "dtype", "trans_b", "scale_a", "scale_b", "groups"}
LEAST_LAUNCHES = 8
L2_MULTIPLE = 4  # how many times the L2 cache is overwritten between two uses of a weight


@dataclasses.dataclass
class Shape:
    tokens: int
    top_k: int
    n: int
    k: int
    groups: int
    dtype: str
    trans_b: bool
    scalings: tuple[str, str] | None


@dataclasses.dataclass
class Timing:
    pytorch_us: float
    gemmtune_us: float
    plan: str

    @property
    def ratio(self) -> float:
        return self.pytorch_us / self.gemmtune_us

    def __str__(self) -> str:
        times = f"PyTorch {self.pytorch_us:.1f} µs, gemmtune {self.gemmtune_us:.1f} µs"
        return f"{times}, {self.ratio:.3f} times as fast ({self.plan})"


def parse(row: dict[str, str], default_top_k: int) -> Shape:
    """Returns the shape of a row of the file."""
    if unknown := [column for column, value in row.items() if value and column not in COLUMNS]:
        raise ValueError(f"this benchmark does not know the columns {unknown}")
    for column in ("m", "n", "k", "groups"):
        if not row.get(column, "").isdecimal() or int(row[column]) == 0:
            raise ValueError(f"{column} is {row.get(column)!r}, and must be a number above zero")
    m, n, k, groups = (int(row[column]) for column in ("m", "n", "k", "groups"))

    def choice(column: str, choices: list[str]) -> str:
        value = row.get(column) or choices[0]
        if value not in choices:
            raise ValueError(f"{column} is {value!r}, which is none of {', '.join(choices)}")
        return value

    dtype, trans_b = choice("dtype", list(TYPES)), choice("trans_b", ["false", "true"]) == "true"
    scalings = choice("scale_a", list(SCALINGS)), choice("scale_b", list(SCALINGS))
    named = re.search(r"-t([1-9]\d*)$", row.get("name", ""))
    tokens = int(named[1]) if named else m // math.gcd(m, min(default_top_k, groups))
    if m % tokens or m // tokens > groups:
        raise ValueError(f"{tokens} tokens cannot make {m} rows for {groups} experts")
    return Shape(
        tokens, m // tokens, n, k, groups, dtype, trans_b, None if dtype == "bf16" else scalings
    )


def random_launches(shape: Shape, device: str) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Returns the input, the weights and the groups' ends of each launch."""

    def random(*size: int) -> Tensor:
        return torch.randn(size, dtype=torch.bfloat16, device=device).to(TYPES[shape.dtype])

    def random_weights() -> Tensor:
        if shape.trans_b:
            return random(shape.groups, shape.n, shape.k)
        return random(shape.groups, shape.k, shape.n).mT

    route = functools.partial(routing, shape.tokens, shape.top_k, shape.groups)
    x = random(shape.tokens * shape.top_k, shape.k)
    # An idle expert's weights are not read, so they push nothing out of the cache.
    in_use = int(route(0).diff(prepend=torch.zeros(1)).count_nonzero())
    bytes_read = in_use * shape.n * shape.k * x.element_size()
    l2_bytes = torch.cuda.get_device_properties().L2_cache_size if x.is_cuda else 0
    weights = [random_weights() for _ in range(1 + math.ceil(L2_MULTIPLE * l2_bytes / bytes_read))]
    # With whole cycles, the first weights are cold again when the next graph starts.
    weights *= math.ceil(LEAST_LAUNCHES / len(weights))
    return [(x, w, route(seed).to(device)) for seed, w in enumerate(weights)]


def measure(row: dict[str, str], args: argparse.Namespace) -> Timing:
    import gemmtune.torch  # in the worker, where the preload library is turned off

    shape, device = parse(row, args.top_k), "cpu" if args.tiny else "cuda"
    if args.tiny:
        shape = dataclasses.replace(shape, tokens=min(shape.tokens, 4), n=144, k=160)
    operators: dict[str, Callable[..., Tensor]]
    if shape.scalings:
        ours = gemmtune.torch.scaled_grouped_mm
        # PyTorch has no such kernel for the CPU, so ours stands in for it there.
        operators = {"PyTorch": ours if args.tiny else torch._scaled_grouped_mm, "gemmtune": ours}
    else:
        operators = {"PyTorch": torch._grouped_mm, "gemmtune": gemmtune.torch.grouped_mm}

    torch.manual_seed(0)
    launches = random_launches(shape, device)
    scalings = {"PyTorch": shape.scalings and ("row", "row"), "gemmtune": shape.scalings}
    products = {
        side: [Product(*launch, scalings[side]) for launch in launches] for side in operators
    }
    # In a model, a small kernel such as an activation runs between two GEMMs, so they cannot
    # overlap. The time of those kernels alone is taken off.
    small = torch.zeros(1024, device=device)

    def run_side(side: str) -> list[Tensor]:
        outputs = []
        for product in products[side]:
            outputs.append(product.run(operators[side]))
            small.add_(1)
        return outputs

    rivals: dict[str, Callable[[], list[Tensor]]] = {
        side: functools.partial(run_side, side) for side in operators
    }
    rivals["small kernels"] = lambda: [small.add_(1) for _ in launches]
    seconds, outputs = race(rivals, args.rounds, in_graphs=not args.tiny)

    if gemmtune.torch.fallbacks:
        raise RuntimeError(f"gemmtune left calls to PyTorch: {dict(gemmtune.torch.fallbacks)}")
    for side in operators:
        for product, output in zip(products[side], outputs[side], strict=True):
            product.check(side, output)
    pytorch_us, gemmtune_us = (
        (seconds[side] - seconds["small kernels"]) * 1e6 / len(launches) for side in operators
    )
    prefix = f"{shape.tokens * shape.top_k}x{shape.n}x{shape.k}:{shape.dtype}:"
    plans = [line for line in gemmtune.torch.descriptions() if line.startswith(prefix)]
    return Timing(pytorch_us, gemmtune_us, plans[-1])


def read_rows(path: Path) -> dict[str, dict[str, str]]:
    """Returns the file's rows by their names, each of which starts with its row's group."""
    try:
        lines = [line for line in path.read_text().splitlines() if not line.startswith("#")]
    except OSError as error:
        raise SystemExit(f"cannot read the shapes: {error}") from None
    rows = {}
    for number, row in enumerate(csv.DictReader(lines, restval=""), 1):
        name = f"{row.get('group') or 'all'}/{row.get('name') or number}"
        if name in rows:
            raise SystemExit(f"{path} has two rows named {name}")
        rows[name] = row
    return rows


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("shapes", type=Path, help="a CSV file, such as testdata/moe.csv")
    parser.add_argument(
        "--top-k",
        type=positive,
        default=8,
        help="the most experts a token, unless a row's name ends with its tokens, as in up-t16",
    )
    cases.add_flags(parser)
    args = parser.parse_args()

    rows = read_rows(args.shapes)
    timings = cases.run({name: functools.partial(measure, rows[name], args) for name in rows}, args)
    groups: dict[str, list[Timing | None]] = defaultdict(list)
    for name, timing in timings.items():
        groups[name.split("/")[0]].append(timing)
    for group, members in groups.items():
        if ratios := [timing.ratio for timing in members if timing]:
            mean, count = statistics.geometric_mean(ratios), f"{len(ratios)} of {len(members)}"
            print(f"{group}: a geometric mean of {mean:.3f}, on {count} shapes")
    cases.exit_if_any_failed(timings)


if __name__ == "__main__":
    main()
