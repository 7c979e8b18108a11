"""Runs the driver on a stand-in for tune, and each program in its tiny mode."""

import subprocess
import sys
from pathlib import Path

import pytest

import compare

FOLDER = Path(__file__).parent

# It logs its budget, writes a report, and tells the program that it runs under tune.
TUNE = """#!/bin/sh
printf '%s ' "$7" >>"$(dirname "$0")/log"
echo '{"served": 7, "passed_on": 2, "reasons": [{"reason": "untuned", "calls": 2}]}' >"$5"
shift 8
TUNED=1 exec "$@"
"""
PROGRAM = """
import os, sys
from report import Report, current_round
tuned = "TUNED" in os.environ
print(current_round(), file=open(sys.argv[1], "a"))
report = Report({"step": 0.003}, {"loss": [3.0, 4.0]}, 0.01, {"breaks": 1})
if tuned:
    report.seconds["step"] = 0.002 if current_round() else 9
    exec(sys.argv[2])
report.print()
"""


def drive(folder, change_when_tuned):
    (folder / "tune").write_text(TUNE)
    (folder / "tune").chmod(0o755)
    program = [sys.executable, "-c", PROGRAM, folder / "log", change_when_tuned]
    command = [sys.executable, "compare.py", "--tune", folder / "tune", "--", *program]
    return subprocess.run(command, cwd=FOLDER, capture_output=True, text=True)


def test_the_driver_tunes_first_and_then_alternates(tmp_path):
    done = drive(tmp_path, "report.results['loss'][0] += 0.04")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "log").read_text().splitlines() == ["2m 0", "1", "0 1", "0 2", "2"]
    assert "step: 3.000 ms stock, 2.000 tuned (-1.000), 1.500 times as fast" in done.stdout
    assert "loss: a relative difference of 8.0e-03, within 1.0e-02" in done.stdout
    assert "7 served, 2 passed on\n  2: untuned" in done.stdout


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ("report.results['loss'][0] += 0.06", "1.2e-02, FAILED"),
        ("if current_round() == 2: report.results['loss'][0] = float('nan')", "inf, FAILED"),
        ("report.results['loss'].pop()", "inf, FAILED"),
        ("report.counts['breaks'] += 1", "1 stock, 2 tuned, FAILED"),
        ("sys.exit(3)", "failed with status 3"),
        ("sys.exit(0)", "did not print a report"),
    ],
)
def test_the_driver_fails_and_says_why(tmp_path, change, complaint):
    done = drive(tmp_path, change)
    assert done.returncode == 1
    assert complaint in done.stdout + done.stderr


def run_tiny(program, *flags, round_number=1):
    return compare.run([sys.executable, str(FOLDER / program), "--tiny", *flags], round_number)


def test_the_fp8_layers_agree_through_either_operator(monkeypatch):
    monkeypatch.setenv("GEMMTUNE_DB", ":memory:")
    flags = ["--layers", "2", "--scales", "tensor"]  # PyTorch's CPU may have no row scales
    stock = run_tiny("fp8_layers.py", *flags)
    ours = run_tiny("fp8_layers.py", *flags, "--operator", "gemmtune.torch:scaled_mm")
    assert len(stock.results) == 2
    assert compare.check([(stock, ours)])


def test_the_linear_layer_gives_the_same_output_in_every_run():
    first, second = run_tiny("linear.py"), run_tiny("linear.py")
    assert len(first.results["output"]) == 32
    assert compare.check([(first, second)])


def test_the_check_of_products_passes_on_numpy():
    assert len(run_tiny("cupy_check.py").results) == 8


def test_gpt2_learns():
    pytest.importorskip("transformers")
    losses = run_tiny("gpt2.py", "--layers", "2").results["losses"]
    assert losses[-1] < losses[0] - 0.05


def test_llama_decodes_alike_with_either_cache():
    pytest.importorskip("transformers")
    report = run_tiny("llama.py", "--layers", "2", "--tokens", "4")
    assert compare.difference(*report.results.values()) <= report.tolerance


def test_llamas_measured_rounds_share_prompt_lengths_that_were_never_tuned():
    pytest.importorskip("transformers")
    flags = ["--layers", "1", "--modes", "first-token"]
    tuning, first, second = (run_tiny("llama.py", *flags, round_number=n).seconds for n in range(3))
    assert sum(name.startswith("first token") for name in first) == 32
    assert list(first) == list(second)
    assert not first.keys() & tuning.keys()
