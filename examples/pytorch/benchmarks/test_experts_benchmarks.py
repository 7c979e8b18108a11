"""Runs the benchmarks of grouped GEMMs in their tiny mode, and tests what they share."""

import argparse
import functools
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import cases
from grouped_problem import Product, routing

SHAPES = """name,group,m,n,k,dtype,trans_b,scale_a,scale_b,groups
up-t1,plain,2,1536,2048,bf16,true,,,8
broken-t1,plain,2,1536,2048,int8,true,,,8
down,plain,48,2048,768,bf16,false,,,8
blocks-t16,fp8,32,1536,2048,e4m3,true,1x128,128x128,8
left-out,fp8,32,1536,2048,int8,true,,,8
"""


def run_tiny(program, *flags):
    command = [sys.executable, Path(__file__).with_name(program), "--tiny", "--rounds", "3", *flags]
    environment = os.environ | {"GEMMTUNE_DB": ":memory:"}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_the_grouped_benchmark_filters_and_goes_on_past_a_failure(tmp_path):
    (tmp_path / "shapes.csv").write_text(SHAPES)
    done = run_tiny("grouped.py", tmp_path / "shapes.csv", "--filter", "plain/|blocks")
    assert done.returncode == 1
    assert done.stderr.endswith("1 of 4 cases failed: plain/broken-t1\n")
    up, broken, down, blocks, plain, fp8 = done.stdout.splitlines()
    assert "(2x144x160:bf16:nt:groups=8 " in up
    assert "FAILED: dtype is 'int8', which is none of bf16, e4m3" in broken
    assert "(32x144x160:bf16:nn:groups=8 " in down
    assert "(8x144x160:e4m3:nt:scale_a=1x128:scale_b=128x128:groups=8 " in blocks

    ratios = [float(re.search(r"(\S+) times", line)[1]) for line in (up, down)]
    mean = float(re.fullmatch(r"plain: a geometric mean of (\S+), on 2 of 3 shapes", plain)[1])
    bounds = [statistics.geometric_mean(max(r + d, 1e-9) for r in ratios) for d in (-1e-3, 1e-3)]
    assert bounds[0] - 1e-3 <= mean <= bounds[1] + 1e-3  # each figure is rounded
    assert fp8.endswith("on 1 of 1 shapes")


def test_a_crash_or_a_hang_costs_only_its_own_case(monkeypatch):
    monkeypatch.setenv("GEMMTUNE_PRELOAD", "0")  # so that it is restored
    work = {
        "crash": functools.partial(os._exit, 3),
        "hang": functools.partial(time.sleep, 3600),
        "sound": functools.partial(abs, -7),
    }
    results = cases.run(work, argparse.Namespace(filter=re.compile(""), timeout=2))
    assert results == {"crash": None, "hang": None, "sound": 7}


def test_a_routing_is_seeded_and_uneven_and_repeats_no_choice():
    ends = routing(1000, 8, 128, seed=1)
    assert torch.equal(ends, routing(1000, 8, 128, seed=1))
    assert not torch.equal(ends, routing(1000, 8, 128, seed=2))
    assert ends[-1] == 8000
    assert 0.4 < ends.diff().log().std() < 0.6
    assert routing(3, 4, 4, seed=1).tolist() == [3, 6, 9, 12]


@pytest.mark.parametrize("wrong", [1.05, torch.nan])
def test_the_check_finds_one_wrong_row(wrong):
    x, weights = torch.randn(200, 8), torch.randn(2, 8, 8)
    product = Product(x, weights, torch.tensor([0, 200]), None)
    got = x @ weights[1].mT
    product.check("ours", got)
    got[77] *= wrong
    with pytest.raises(ArithmeticError, match="row 77 of ours"):
        product.check("ours", got)


def test_pytorchs_fp8_kernel_would_take_the_row_scales():
    x, weights = (
        torch.empty(s, device="meta").to(torch.float8_e4m3fn) for s in [(5, 32), (3, 16, 32)]
    )
    product = Product(x, weights, torch.empty(3, dtype=torch.int32, device="meta"), ("row", "row"))
    assert product.run(torch._scaled_grouped_mm).shape == (5, 16)


def test_qwen3_agrees_with_stock_when_decoding_and_in_prefill():
    pytest.importorskip("transformers", minversion="5.17")
    done = run_tiny("qwen3_moe.py", "--layers", "2", "--decode", "2")
    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    assert [line.split(":")[0] for line in lines] == ["decode-2/eager", "prefill-16/eager"]
    assert all(re.search("grouped_mm .*batched_mm .*eager .*gemmtune ", line) for line in lines)
