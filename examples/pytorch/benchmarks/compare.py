"""Runs a benchmark program stock and under 'tune exec' in alternation, and compares the two.

A first run under 'tune exec' tunes the program's shapes, and is not measured.
The exit status is 1 if a run fails, if the results disagree, or if a count has grown.
"""

import argparse
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from report import ROUND_VARIABLE, Report, positive

Pair = tuple[Report, Report]  # one round's stock run, and its run under 'tune exec'


def run(command: list[str], round_number: int) -> Report:
    """Runs a program, and returns the report that it printed last."""
    environment = os.environ | {ROUND_VARIABLE: str(round_number)}
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    name = " ".join(command)
    if done.returncode != 0:
        raise SystemExit(f"{done.stdout}{name} failed with status {done.returncode}")
    try:
        return Report(**json.loads(done.stdout.splitlines()[-1]))
    except (IndexError, TypeError, ValueError):
        raise SystemExit(f"{done.stdout}{name} did not print a report as its last line") from None


def measure(args: argparse.Namespace, folder: Path) -> list[Pair]:
    """Tunes the program, and then runs the rounds. The last run leaves calls.json in folder."""

    def under_exec(budget: str) -> list[str]:
        files = ["--db", args.db or str(folder / "tuning.db"), "--report", f"{folder}/calls.json"]
        return [args.tune, "exec", *files, "--budget", budget, "--", *args.program]

    run(under_exec(args.budget), 0)
    # The measured runs get no time to tune, so that every round has the same decisions.
    commands = {"stock": args.program, "tuned": under_exec("0")}
    pairs = []
    for number in range(1, args.rounds + 1):
        # The order reverses, so that neither side always gets the warmer GPU.
        order = ["stock", "tuned"] if number % 2 else ["tuned", "stock"]
        reports = {}
        for side in order:
            reports[side] = run(commands[side], number)
            print(f"round {number}, {side}, in seconds: {reports[side].seconds}", file=sys.stderr)
        pairs.append((reports["stock"], reports["tuned"]))
    return pairs


def print_times(pairs: list[Pair]) -> None:
    for name in pairs[0][0].seconds:
        stock, tuned = ([pair[side].seconds[name] * 1e3 for pair in pairs] for side in (0, 1))
        ratios = [before / after for before, after in zip(stock, tuned, strict=True)]
        before, after = statistics.median(stock), statistics.median(tuned)
        print(
            f"{name}: {before:.3f} ms stock, {after:.3f} tuned ({after - before:+.3f}), "
            f"{before / after:.3f} times as fast (rounds: {min(ratios):.3f} to {max(ratios):.3f})"
        )


def difference(want: list[float], got: list[float]) -> float:
    """Returns ‖got − want‖/‖want‖, or infinity if they cannot be compared."""
    if len(got) != len(want) or not all(map(math.isfinite, want + got)):
        return math.inf
    return math.dist(want, got) / (math.hypot(*want) or 1)


def check(pairs: list[Pair]) -> bool:
    """Prints the results and counts of the worst round, and returns whether they all pass."""
    first, passed = pairs[0][0], True
    for name in first.results:
        worst = max(difference(stock.results[name], tuned.results[name]) for stock, tuned in pairs)
        agrees = worst <= first.tolerance
        verdict = "within" if agrees else "FAILED, over"
        print(f"{name}: a relative difference of {worst:.1e}, {verdict} {first.tolerance:.1e}")
        passed &= agrees
    for name in first.counts:
        before, after = (max(pair[side].counts[name] for pair in pairs) for side in (0, 1))
        print(f"{name}: {before} stock, {after} tuned{', FAILED' if after > before else ''}")
        passed &= after <= before
    return passed


def print_calls(path: Path) -> None:
    calls = json.loads(path.read_text())
    print(f"calls in the last run: {calls['served']} served, {calls['passed_on']} passed on")
    for row in calls["reasons"] or []:
        print(f"  {row['calls']}: {row['reason']}")
    if not calls["served"]:
        print("gemmtune served no call, so the two sides ran the same kernels")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", default="tune", help="the path of the command tune")
    parser.add_argument("--db", help="the tuning database (default: a new, temporary one)")
    parser.add_argument("--budget", default="2m", help="for tuning (default: %(default)s)")
    parser.add_argument("--rounds", type=positive, default=2, help="(default: %(default)s)")
    parser.add_argument("program", nargs="+", help="the program and its arguments, after --")
    args = parser.parse_args()
    for command in (args.tune, args.program[0]):
        if not shutil.which(command):
            parser.error(f"the command {command} was not found")

    with tempfile.TemporaryDirectory() as folder:
        pairs = measure(args, Path(folder))
        print_times(pairs)
        passed = check(pairs)
        print_calls(Path(folder, "calls.json"))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
