"""Adds tune and the two libraries to the wheel. pyproject.toml describes the rest of it."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py
from setuptools.errors import ExecError, PlatformError

CLONE = Path(__file__).resolve().parent.parent
BUILD_SCRIPT = CLONE / "scripts/build"
# The binaries embed NVIDIA's code, so these must go wherever they go.
LICENSES = ("LICENSE", "NOTICE", "internal/kernels/LICENSE.cutlass")
INSTALL_TOOLS = "micromamba install --channel conda-forge 'go>=1.26' c-compiler"


def check_prerequisites() -> None:
    """Names what is missing, which the build's own errors would bury in pip's output."""
    if sys.platform != "linux":
        raise PlatformError(f"gemmtune's Python package needs Linux, and this is {sys.platform}")
    if not BUILD_SCRIPT.exists():
        raise PlatformError(f"{BUILD_SCRIPT} is missing: build from a whole clone of gemmtune")
    if not shutil.which("go"):
        raise PlatformError(f"building gemmtune needs Go on PATH. To get it, run: {INSTALL_TOOLS}")
    compiler = shlex.split(subprocess.check_output(["go", "env", "CC"], text=True))[0]
    if not shutil.which(compiler):
        raise PlatformError(
            f"building gemmtune needs a C compiler, and {compiler} was not found. "
            f"Set CC, or run: {INSTALL_TOOLS}"
        )


class BuildWithBinaries(build_py):
    def run(self) -> None:
        check_prerequisites()
        super().run()
        folder = Path("src" if self.editable_mode else self.build_lib, "gemmtune/lib")
        if subprocess.call([BUILD_SCRIPT, folder]) != 0:
            raise ExecError(f"{BUILD_SCRIPT} failed, for the reason that it printed above")
        for name in LICENSES:
            shutil.copy(CLONE / name, folder)


class PlatformDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True  # the binaries tie the wheel to a platform, as an extension module would


class AnyPythonWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        _, _, platform = super().get_tag()
        return "py3", "none", platform  # the binaries do not use Python's C API


setup(
    distclass=PlatformDistribution,
    cmdclass={"build_py": BuildWithBinaries, "bdist_wheel": AnyPythonWheel},
)
