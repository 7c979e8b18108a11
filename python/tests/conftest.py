"""These tests run on the installed package, so install it again after a change."""

import os
import subprocess
import sys

import pytest

os.environ["GEMMTUNE_DB"] = ":memory:"
os.environ["GEMMTUNE_NO_SHIPPED"] = "1"


@pytest.fixture
def python():
    """Runs a program in a new interpreter, with more environment variables, and returns its run."""

    def run(program, check=True, **variables):
        command = [sys.executable, "-c", program]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stderr
        return done

    return run
