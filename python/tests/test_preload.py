"""What importing the package does to a process. A stand-in plays the part of cuBLAS."""

import shutil
import subprocess

import pytest

from gemmtune import _binaries

PRELOAD = _binaries.packaged("libgemmtune_preload.so")
PRINT_LIBRARIES = """
import re
print(*sorted(set(re.findall(r"/.*libgemmtune.*[.]so", open("/proc/self/maps").read()))))
"""


def build_library(path, source, *flags):
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path, "-xc", "-"]
    subprocess.run([*command, "-xnone", *flags], input=source, text=True, check=True)
    return path


def load(path):
    return f"import ctypes; library = ctypes.CDLL({str(path)!r})\n"


@pytest.fixture
def cublas(tmp_path):
    return build_library(tmp_path / "libcublas.so.13", "int cublasGemmEx(void) { return 0; }")


@pytest.fixture
def other_installation(tmp_path):
    return shutil.copytree(PRELOAD.parent, tmp_path / "other")


def test_the_import_loads_the_preload_library_but_neither_go_nor_pytorch(python):
    done = python("import gemmtune, sys; assert 'torch' not in sys.modules" + PRINT_LIBRARIES)
    assert done.stdout.split() == [str(PRELOAD.resolve())]
    assert done.stderr == ""


@pytest.mark.parametrize("setting", ["1", "0"])
def test_a_library_that_is_loaded_later_calls_the_preload(python, cublas, tmp_path, setting):
    source = "int cublasGemmEx(void); void* gemm = cublasGemmEx;"
    client = build_library(tmp_path / "libclient.so", source, cublas, f"-Wl,-rpath,{tmp_path}")
    owner = PRELOAD if setting == "1" else cublas
    program = f"""import gemmtune
{load(client)}
want = ctypes.cast(ctypes.CDLL({str(owner)!r}).cublasGemmEx, ctypes.c_void_p)
assert ctypes.c_void_p.in_dll(library, "gemm").value == want.value
"""
    python(program, GEMMTUNE_PRELOAD=setting)


@pytest.mark.parametrize("soname", ["libcublas.so.12", "libcublas.so.13", "libcublasLt.so.13"])
def test_a_late_import_warns_once_and_says_what_to_run(python, tmp_path, soname):
    library = build_library(tmp_path / soname, "int unused;")
    done = python(load(library) + "import gemmtune\nimport gemmtune" + PRINT_LIBRARIES)
    assert done.stderr.count("PreloadWarning") == 1
    assert done.stderr.startswith("<string>:2: ")
    assert "tune exec -- python" in done.stderr
    assert "GEMMTUNE_PRELOAD=0" in done.stderr
    assert done.stdout.split() == []


def test_the_preload_and_its_warning_can_be_turned_off(python, cublas):
    for start in ("", load(cublas)):
        done = python(start + "import gemmtune" + PRINT_LIBRARIES, GEMMTUNE_PRELOAD="0")
        assert (done.stdout.split(), done.stderr) == ([], "")


def test_a_bad_setting_is_named(python):
    done = python("import gemmtune", check=False, GEMMTUNE_PRELOAD="banana")
    assert "GEMMTUNE_PRELOAD must be 0 or 1, and is 'banana'" in done.stderr


def test_a_preload_that_is_already_there_is_left_alone(python, cublas, other_installation):
    other = str(other_installation / PRELOAD.name)
    done = python(load(cublas) + "import gemmtune" + PRINT_LIBRARIES, LD_PRELOAD=other)
    assert (done.stdout.split(), done.stderr) == ([other], "")


def test_the_operators_share_the_go_runtime_of_another_preload(python, other_installation):
    program = """
import gemmtune.torch, torch
x, one = torch.ones(16, 16).to(torch.float8_e4m3fn), torch.ones(())
gemmtune.torch.scaled_mm(x, x.t(), one, one, out_dtype=torch.float32)
"""
    done = python(program + PRINT_LIBRARIES, LD_PRELOAD=str(other_installation / PRELOAD.name))
    assert done.stdout.split() == sorted(map(str, other_installation.glob("*.so")))
