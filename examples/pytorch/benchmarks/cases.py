"""Runs a benchmark's cases in a worker process, so that no failure can spoil the later ones.

A kernel fault or a failed capture leaves CUDA unusable, and only a new process mends that.
"""

import argparse
import faulthandler
import multiprocessing
import os
import re
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

from report import positive

Result = TypeVar("Result")


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--filter", type=pattern, default="", help="a regular expression for the cases to run"
    )
    parser.add_argument("--timeout", type=positive, default=120, help="seconds for each case")
    parser.add_argument("--rounds", type=positive, default=10, help="timed runs of each rival")


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def run(
    cases: Mapping[str, Callable[[], Result]], args: argparse.Namespace
) -> dict[str, Result | None]:
    """Runs the cases that the filter selects, and prints each result as soon as it is known.

    The result of a case that failed is None.
    """
    selected = [name for name in cases if args.filter.search(name)]
    if not selected:
        raise SystemExit(f"none of the {len(cases)} cases matches {args.filter.pattern!r}")
    os.environ["GEMMTUNE_PRELOAD"] = "0"  # the rival's cuBLAS calls must stay with cuBLAS

    def new_worker() -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    results: dict[str, Result | None] = {}
    worker = new_worker()
    for name in selected:
        try:
            results[name] = worker.submit(run_in_worker, cases[name], args.timeout).result()
            print(f"{name}: {results[name]}", flush=True)
        except Exception as error:
            results[name] = None
            traceback.print_exception(error.__cause__ or error)  # the cause is the worker's trace
            print(f"{name}: FAILED: {error}", flush=True)
            worker.shutdown()
            worker = new_worker()
    worker.shutdown()
    return results


def run_in_worker(case: Callable[[], Result], timeout: int) -> Result:
    # This ends the process even if it is waiting for a kernel that hangs.
    faulthandler.dump_traceback_later(timeout, exit=True)
    try:
        return case()
    finally:
        faulthandler.cancel_dump_traceback_later()


def exit_if_any_failed(results: Mapping[str, object]) -> None:
    failed = [name for name, result in results.items() if result is None]
    if failed:
        raise SystemExit(f"{len(failed)} of {len(results)} cases failed: {', '.join(failed)}")
