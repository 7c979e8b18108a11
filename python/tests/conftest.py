"""These tests run on the installed package, so install it again after a change."""

import os
import subprocess
import sys

import pytest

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
