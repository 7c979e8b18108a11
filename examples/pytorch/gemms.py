"""Times a list of shapes from PyTorch, tuned against torch.matmul, and checks both against FP64."""

import argparse
import csv
import functools
import itertools
import math
import statistics
import sys
from collections.abc import Callable

import torch
from torch import Tensor

from gemmtune_torch import TYPES, Tuner
from timing import alternate

Matmul = Callable[[Tensor, Tensor], Tensor]


def operands(row: dict[str, str], device: torch.device) -> tuple[Tensor, Tensor]:
    """Returns random matrices for a row of the CSV that 'tune shapes' prints, with packed rows."""
    m, n, k, batch = (int(row[name]) for name in ("m", "n", "k", "batch"))
    dtype = {name: dtype for dtype, name in TYPES.items()}[row["dtype"]]

    def matrix(rows: int, cols: int, transposed: bool) -> Tensor:
        size = (cols, rows) if transposed else (rows, cols)
        t = torch.randn(size if batch == 1 else (batch, *size), dtype=dtype, device=device)
        return t.mT if transposed else t

    a, b = matrix(m, k, row["trans_a"] == "true"), matrix(k, n, row["trans_b"] == "true")
    return a, b.div_(math.sqrt(k))


def errors(a: Tensor, b: Tensor, matmuls: list[Matmul]) -> list[float]:
    """Returns ‖error‖/‖result‖ for each of the matmul functions, against an FP64 product."""
    exact = a.double() @ b.double()
    return [float(torch.dist(f(a, b).double(), exact) / exact.norm()) for f in matmuls]


def times(row: dict[str, str], device: torch.device, matmuls: list[Matmul]) -> list[float]:
    """Returns the seconds per call of each of the matmul functions.

    To keep the L2 cache cold, calls cycle through copies of the operands, up to 3 times its size.
    """
    copies = [operands(row, device)]
    room = 3 * torch.cuda.get_device_properties(device).L2_cache_size
    copies += [
        operands(row, device) for _ in range(min(room // sum(t.nbytes for t in copies[0]), 99))
    ]
    turns = itertools.cycle(copies)
    rivals = [functools.partial(lambda f: f(*next(turns)), f) for f in matmuls]
    slowest = max(alternate(rivals, rounds=1, calls=2))
    return alternate(rivals, rounds=24, calls=max(1, round(2e-3 / slowest)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", type=argparse.FileType(), help="as 'tune shapes' prints them")
    parser.add_argument("--groups", nargs="+", help="the only ones to time")
    args = parser.parse_args()
    tuner, ratios, wrong = Tuner("cuda"), [], 0
    print(f"{'name':20} {'torch µs':>9} {'tuned µs':>9} speed-up  noise  torch error  tuned error")
    for row in csv.DictReader(args.shapes):
        if args.groups and row["group"] not in args.groups:
            continue
        stock_error, error = errors(*operands(row, tuner.device), [torch.matmul, tuner.matmul])
        stock, tuned, again = times(row, tuner.device, [torch.matmul, tuner.matmul, torch.matmul])
        ratios.append(stock / tuned)
        wrong += not error <= 1.1 * stock_error
        print(
            f"{row['name']:20} {stock * 1e6:9.1f} {tuned * 1e6:9.1f} {ratios[-1]:8.3f} "
            f"{abs(again / stock - 1):6.1%} {stock_error:12.2e} {error:12.2e}"
        )
    print(f"geometric mean {statistics.geometric_mean(ratios):.3f}, least {min(ratios):.3f}")
    print(f"less exact than PyTorch: {wrong}; left to it: {dict(tuner.fallbacks) or 'nothing'}")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
