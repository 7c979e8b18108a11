"""What pip installs: the files, the wheel's tags and the command."""

import importlib.metadata
import importlib.resources
import signal
import subprocess
import sysconfig

import pytest

DISTRIBUTION = importlib.metadata.distribution("gemmtune")
TUNE = next(str(file.locate()) for file in DISTRIBUTION.files if file.match("bin/tune"))


def test_the_wheel_is_typed_and_suits_any_python_on_this_platform():
    platform = sysconfig.get_platform().replace("-", "_")
    assert f"Tag: py3-none-{platform}" in DISTRIBUTION.read_text("WHEEL")
    assert "Root-Is-Purelib: false" in DISTRIBUTION.read_text("WHEEL")
    assert importlib.resources.files("gemmtune").joinpath("py.typed").is_file()


@pytest.mark.parametrize("name", ["libgemmtune.so", "libgemmtune_preload.so", "NOTICE"])
def test_the_package_holds(name):
    assert importlib.resources.files("gemmtune").joinpath("lib", name).is_file()


def test_tune_works_with_no_go_on_the_path(tmp_path):
    environment = {"PATH": str(tmp_path), "GEMMTUNE_DEVICE": "host", "GEMMTUNE_DB": ":memory:"}
    done = subprocess.run(
        [TUNE, "shapes", "-"], input=b"m,n,k\n8,16,24\n", env=environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    assert b"8,16,24" in done.stdout


def test_tune_gives_its_own_exit_status():
    done = subprocess.run([TUNE, "--no-such-flag"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "--no-such-flag" in done.stderr


def test_tune_does_not_inherit_the_signals_that_python_ignores(python):
    program = """
import sys
from gemmtune import _binaries, _tune
_binaries.packaged = lambda name: "/bin/sh"
sys.argv[1:] = ["-c", "kill -PIPE $$"]
_tune.main()
"""
    assert python(program, check=False).returncode == -signal.SIGPIPE
