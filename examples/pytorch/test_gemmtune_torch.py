"""Runs on the host device, and again on the GPU if there is one."""

import copy
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.testing import assert_close

import gemmtune_c
from gemmtune_torch import Tuner

os.environ["GEMMTUNE_DB"] = ":memory:"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


@pytest.fixture(params=DEVICES)
def tuner(request):
    torch.manual_seed(0)
    tuner = Tuner(request.param)
    with tuner.device:
        yield tuner
    tuner.close()


def test_every_layout_matches_fp64(tuner):
    wide = torch.randn(3, 20, 24)
    for a, b in [
        (wide[0], wide[1].t()),
        (wide[0].t(), wide[1]),
        (wide[0, 1:8, 3:12], wide[1, :9, 5:]),
        (wide[0, :1], wide[1].t()[:, :1]),
        (wide[0, :, :1], wide[1, :1]),
        (wide, wide.mT),
        (wide, wide[0].t().expand(3, -1, -1)),
    ]:
        assert_close(tuner.matmul(a, b), (a.double() @ b.double()).float())
    assert not tuner.fallbacks


def test_what_is_not_supported_goes_to_pytorch_and_is_counted(tuner):
    x = torch.randn(8, 8)
    leaf = x.clone().requires_grad_()
    for a, b in [(x.double(), x.double()), (x[::2, ::2], x[:4]), (x[0], x), (x[:0], x), (leaf, x)]:
        assert_close(tuner.matmul(a, b), a @ b)
    assert tuner.matmul(x.to_sparse(), x).shape == (8, 8)
    want = {"type": 1, "strides": 1, "dimensions": 2, "gradient": 1, "kind of tensor": 1}
    assert tuner.fallbacks == want
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        tuner.matmul(x, x[:4])


def test_a_swapped_model_keeps_its_parameters_and_gradients(tuner):
    stock = nn.Sequential(nn.Linear(12, 20), nn.ReLU(inplace=True), nn.Linear(20, 7, bias=False))
    swapped, x = copy.deepcopy(stock), torch.randn(2, 5, 12)
    assert tuner.swap(swapped) == 2
    assert swapped.state_dict().keys() == stock.state_dict().keys()
    results = []
    for model in (stock, swapped):
        leaf = x.clone().requires_grad_()
        y = model(leaf)
        results.append((y, torch.autograd.grad(y.sum(), [leaf, *model.parameters()])))
    assert_close(*results)
    assert len(tuner.descriptions()) == 6
    assert not tuner.fallbacks


def test_traces_and_transforms_see_pytorchs_kernel(tuner):
    x, other, weight = torch.randn(3, 4, 4)
    traced = make_fx(lambda x: tuner.linear(x, weight))(x)
    assert_close(traced(other), other @ weight.t())
    assert_close(torch.vmap(lambda row: tuner.linear(row, weight))(x), x @ weight.t())
    with forward_ad.dual_level():
        product = tuner.matmul(forward_ad.make_dual(x, other), weight)
        assert_close(forward_ad.unpack_dual(product).tangent, other @ weight)
    assert tuner.fallbacks == {"a trace or a transform": 3}


def test_a_frozen_layer_keeps_no_input(tuner):
    leaf, weight = torch.randn(4, 4, requires_grad=True), torch.randn(4, 4)
    h = leaf.clone()
    h += tuner.linear(h, weight)
    assert_close(torch.autograd.grad(h.sum(), leaf)[0], (1 + weight.sum(0)).expand(4, 4))


def test_tf32_is_used_only_when_pytorch_allows_it(tuner, monkeypatch):
    x = torch.randn(4, 4)
    for precision in ("ieee", "tf32"):
        monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", precision)
        tuner.matmul(x, x)
    assert [d.split(":")[1] for d in tuner.descriptions()] == ["f32"] + ["tf32"] * x.is_cuda


def test_a_second_derivative_is_right(tuner):
    x, weight = (torch.randn(4, 4, requires_grad=True) for _ in range(2))

    def curvature(linear):
        (slope,) = torch.autograd.grad(linear(x, weight).square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.sum(), weight)

    assert_close(curvature(tuner.linear), curvature(functional.linear))


def test_a_small_model_trains_under_autocast_as_it_does_stock(tuner):
    stock = nn.Sequential(nn.Linear(32, 48), nn.GELU(), nn.Linear(48, 101))
    swapped, x, labels = copy.deepcopy(stock), torch.randn(64, 32), torch.randint(101, (64,))
    tuner.swap(swapped)

    def losses(model):
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        for _ in range(20):
            with torch.autocast(tuner.device.type, torch.bfloat16):
                loss = functional.cross_entropy(model(x), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield loss.item()

    want = list(losses(stock))
    assert want[-1] < want[0] / 2
    assert list(losses(swapped)) == pytest.approx(want, rel=0.02)
    assert {d.split(":")[1] for d in tuner.descriptions()} == {"bf16"}
    assert not tuner.fallbacks


def test_copies_of_the_two_files_work_without_the_package(tmp_path):
    for name in ("gemmtune_c.py", "gemmtune_torch.py"):
        shutil.copy(Path(__file__).with_name(name), tmp_path, follow_symlinks=False)
    program = """
import sys
sys.modules["gemmtune"] = None  # makes its import fail
import gemmtune_c
assert "torch" not in sys.modules
import torch
from gemmtune_torch import Tuner
tuner = Tuner("cpu")
assert (tuner.matmul(torch.ones(2, 3), torch.ones(3, 4)) == 3).all() and not tuner.fallbacks
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


@pytest.fixture
def created(monkeypatch):
    """Lists the calls that create a handle, such as "dispatch"."""
    calls, create = [], gemmtune_c.create
    monkeypatch.setattr(gemmtune_c, "create", lambda *args: calls.append(args[0]) or create(*args))
    return calls


@pytest.mark.parametrize("device", DEVICES)
def test_a_miss_is_paid_for_once(device, created, monkeypatch):
    for name in ("synchronize", "empty_cache"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: pytest.fail("a miss stalled the GPU"))
    tuner, x = Tuner(device, on_miss="fail"), torch.ones(7, 7, device=device)
    for _ in range(20):
        assert (tuner.matmul(x, x) == 7).all()
    assert created.count("dispatch") == 1
    assert tuner.fallbacks == {"not tuned": 20}
    assert tuner.descriptions() == []
    tuner.close()


@needs_gpu
def test_it_runs_on_the_current_stream_and_in_a_graph():
    tuner, side, graph = Tuner("cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    a, b = (torch.ones(64, 1001, device="cuda", dtype=torch.float16) for _ in range(2))
    tuner.matmul(a, b.t())
    with torch.cuda.stream(side):
        torch.cuda._sleep(100_000_000)
        assert (tuner.matmul(a * 2, b.t()) == 2002).all()
    with torch.cuda.graph(graph):
        c = tuner.matmul(a, b.t())
    a.neg_()
    graph.replay()
    assert (c == -1001).all()
    assert not tuner.fallbacks
    tuner.close()


def test_a_database_that_the_program_names_and_that_cannot_be_read_is_warned_of(
    tmp_path, monkeypatch
):
    (tmp_path / "junk.db").write_text("no database")
    monkeypatch.setenv("GEMMTUNE_DB", str(tmp_path / "junk.db"))
    with pytest.warns(RuntimeWarning, match="junk.db: not a gemmtune database"):
        Tuner("cpu").close()


@pytest.fixture(params=DEVICES)
def background(request):
    tuner = Tuner(request.param, on_miss="background")
    with tuner.device:
        yield tuner
    tuner.close()


def sources(tuner):
    return [description.split()[2] for description in tuner.descriptions()]


def test_a_drain_changes_a_shape_to_its_winner(background):
    x = torch.randn(96, 96)
    assert_close(background.matmul(x, x), x @ x, atol=1e-4, rtol=1e-4)
    assert sources(background) == ["untuned"]
    assert not background.drain(timeout=0)
    assert background.drain()
    assert sources(background) == ["tuned"]
    assert_close(background.matmul(x, x), x @ x, atol=1e-4, rtol=1e-4)


def test_the_winner_is_picked_up_without_a_drain(background, monkeypatch):
    monkeypatch.setattr(gemmtune_c, "RECHECK_SECONDS", 0.05)
    x, deadline = torch.ones(8, 8), time.monotonic() + 60
    while sources(background) != ["tuned"] and time.monotonic() < deadline:
        assert (background.matmul(x, x) == 8).all()
        time.sleep(0.5)
    assert sources(background) == ["tuned"]


def test_a_queued_shape_is_not_dispatched_on_every_call(background, created, monkeypatch):
    x = torch.ones(8, 8)
    monkeypatch.setattr(gemmtune_c, "RECHECK_SECONDS", 1000)
    for _ in range(20):
        background.matmul(x, x)
    assert created.count("dispatch") == 1

    background.drain()
    monkeypatch.setattr(gemmtune_c, "RECHECK_SECONDS", 0)
    for _ in range(20):
        background.matmul(x, x)
    assert created.count("dispatch") == 2


def test_batch_invariance_never_falls_back(monkeypatch):
    monkeypatch.setenv("GEMMTUNE_BATCH_INVARIANT", "1")
    tuner, x = Tuner("cpu"), torch.ones(2, 2, dtype=torch.float64)
    for function in (tuner.matmul, tuner.linear):
        with pytest.raises(RuntimeError, match="GEMMTUNE_BATCH_INVARIANT.*Its reason: type"):
            function(x, x)
    tuner.close()


def test_the_environment_can_choose_the_background(monkeypatch):
    monkeypatch.setenv("GEMMTUNE_ON_MISS", "background")
    tuner, x = Tuner("cpu"), torch.ones(8, 8)
    tuner.matmul(x, x)
    assert tuner.drain()
    assert sources(tuner) == ["tuned"]
    tuner.close()
