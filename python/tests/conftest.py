"""These tests run on the installed package, so install it again after a change."""

import os
import subprocess
import sys

import pytest
import torch
from operators import needs_gpu

os.environ["GEMMTUNE_DB"] = ":memory:"
os.environ["GEMMTUNE_NO_SHIPPED"] = "1"
os.environ["GEMMTUNE_PRELOAD"] = "0"  # so that the tests compare with PyTorch's own kernels


@pytest.fixture
def python():
    """Runs a program in a new interpreter, with more environment variables, and returns its run."""

    def run(program, check=True, **variables):
        command = [sys.executable, "-c", program]
        environment = {k: v for k, v in os.environ.items() if k != "GEMMTUNE_PRELOAD"} | variables
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stderr
        return done

    return run


@pytest.fixture
def fresh_engines():
    from gemmtune.torch import _engines, fallbacks  # only after the environment has been set

    torch.manual_seed(0)
    torch.compiler.reset()
    fallbacks.clear()
    yield
    while _engines._engines:
        _engines._engines.popitem()[1].close()


@pytest.fixture
def untimed(monkeypatch):
    """Saves the races, in a test that has many shapes."""
    monkeypatch.setenv("GEMMTUNE_ON_MISS", "untimed")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param


@pytest.fixture
def allclose_for_fp8(monkeypatch):
    # opcheck looks for changed inputs with torch.allclose, which has no kernel for FP8.
    allclose = torch.allclose
    monkeypatch.setattr(torch, "allclose", lambda a, b, **k: allclose(a.double(), b.double(), **k))


@pytest.fixture
def nan_in_new_memory():
    """Makes torch.empty fill its result with NaN, so that an element that is not written shows."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)
