"""Runs on the host device, and again on the GPU if there is one."""

import pytest
import torch
from operators import (
    BF16,
    E4M3,
    E5M2,
    SCALINGS,
    activated,
    assert_near,
    assert_near_in_norm,
    each_scaling,
    needs_gpu,
    random_operand,
)
from torch.testing import assert_close

import gemmtune.torch
from gemmtune import _c
from gemmtune.torch import _engines, fallbacks, scaled_mm

pytestmark = pytest.mark.usefixtures("fresh_engines")


def problem(device, scalings=SCALINGS[0], m=36, n=384, k=512, types=(E4M3, E4M3)):
    """Returns the first four arguments of scaled_mm, and their product in FP64."""
    a, scale_a, scaled_a = random_operand(m, k, scalings[0], types[0], device)
    b, scale_b, scaled_b = random_operand(n, k, scalings[1], types[1], device)
    return (a, b.t(), scale_a.t().contiguous().t(), scale_b.t()), scaled_a @ scaled_b.t()


@each_scaling
@pytest.mark.parametrize("type_a", [E4M3, E5M2], ids=str)
def test_it_agrees_with_fp64_and_with_pytorch(device, scalings, type_a):
    arguments, exact = problem(device, scalings, types=(type_a, E4M3))
    got = scaled_mm(*arguments, out_dtype=BF16)
    assert_near(got, exact)
    assert not fallbacks
    if device == "cuda" or scalings[0] == "tensor":  # PyTorch's CPU may have no other scalings
        assert_near(got, torch._scaled_mm(*arguments, out_dtype=BF16))


@pytest.mark.parametrize("scaling_a", ["tensor", "row", "1x128"])
@pytest.mark.parametrize("scaling_b", ["tensor", "row", "128x128"])
def test_any_scalings_combine_and_edge_blocks_are_partial(device, scaling_a, scaling_b):
    arguments, exact = problem(device, (scaling_a, scaling_b), 13, 200, 272, (E4M3, E5M2))
    assert_near(scaled_mm(*arguments, out_dtype=BF16), exact)
    assert not fallbacks


@pytest.mark.parametrize(
    ("scalings", "sizes"), [(SCALINGS[1], (1, 32, 256)), (SCALINGS[2], (4, 256, 128))]
)
def test_scales_that_fit_two_scalings_get_a_usual_pair(device, scalings, sizes):
    arguments, exact = problem(device, scalings, *sizes)
    assert_near(scaled_mm(*arguments, out_dtype=BF16), exact)
    assert "scale_a={}:scale_b={}".format(*scalings) in gemmtune.torch.descriptions()[0]


@pytest.mark.parametrize("dtype", [BF16, torch.float16, torch.float32], ids=str)
def test_each_output_type_takes_a_bias(device, dtype):
    arguments, exact = problem(device, SCALINGS[1])
    bias = torch.randn(384, dtype=dtype, device=device)
    got = scaled_mm(*arguments, bias, out_dtype=dtype, use_fast_accum=True)
    assert got.dtype == dtype
    assert_near(got, exact + bias)
    assert not fallbacks


@each_scaling
@pytest.mark.usefixtures("untimed")
def test_an_epilogue_follows_the_bias(device, scalings):
    arguments, exact = problem(device, scalings, n=512)
    bias = torch.randn(512, dtype=BF16, device=device)
    for epilogue in ("relu", "gelu", "silu", "swiglu"):
        got = scaled_mm(*arguments, bias, out_dtype=BF16, epilogue=epilogue)
        assert_near_in_norm(got, activated(exact + bias, epilogue))
    assert not fallbacks


@pytest.mark.parametrize("where", ["cpu", "meta"])
def test_an_epilogue_halves_n_and_refuses_an_fp8_result(where):
    arguments, _ = problem(where)
    assert scaled_mm(*arguments, out_dtype=BF16, epilogue="swiglu").shape == (36, 192)
    with pytest.raises(RuntimeError, match="16 bits or more"):
        scaled_mm(*arguments, epilogue="relu")


def test_a_backward_pass_is_an_error():
    (a, b, scale_a, scale_b), _ = problem("cpu")
    got = scaled_mm(a, b, scale_a.requires_grad_(), scale_b, out_dtype=BF16)
    with pytest.raises(RuntimeError, match="gemmtune::scaled_mm has no gradient"):
        got.sum().backward()


def test_views_with_padded_rows_are_read_in_place(device):
    (a, b, scale_a, scale_b), _ = problem(device)
    a, b = a[3:, 16:272], b[32:288, 64:]
    exact = a.double() @ b.double() * scale_a * scale_b
    assert_near(scaled_mm(a, b, scale_a, scale_b, out_dtype=BF16), exact)
    assert not fallbacks


def test_what_gemmtune_cannot_express_goes_to_pytorch_and_is_counted(device):
    (a, *rest), _ = problem(device)
    for arguments, options in [
        ((a, *rest), {}),
        ((a, *rest), {"scale_result": torch.tensor(2.0, device=device), "out_dtype": E4M3}),
        ((a[:0], *rest), {"out_dtype": BF16}),
    ]:
        got, want = scaled_mm(*arguments, **options), torch._scaled_mm(*arguments, **options)
        assert got.dtype == want.dtype
        assert torch.equal(got.float(), want.float())
    assert fallbacks == {"out_dtype": 1, "scale_result": 1, "dimensions": 1}


def test_scales_in_another_order_are_not_misread(device, monkeypatch):
    (a, b, scale_a, scale_b), _ = problem(device, SCALINGS[2])
    monkeypatch.setattr(torch, "_scaled_mm", lambda *_: torch.empty(0))
    for scales in [
        (scale_a.contiguous(), scale_b),
        (scale_a, scale_b.contiguous()),
        (scale_a[:1, :1].expand(36, 1), scale_b),
        (scale_a.double(), scale_b),
    ]:
        scaled_mm(a, b, *scales, out_dtype=BF16)
    assert fallbacks == {"scales": 4}


def test_a_bad_call_gets_pytorchs_error_and_gemmtunes_reason(device):
    (a, b, scale_a, scale_b), _ = problem(device)
    short = torch.ones(5, dtype=BF16, device=device)
    for reason, arguments in {
        "dimensions": (a, b[:256], scale_a, scale_b),
        "type": (a.float(), b, scale_a, scale_b),
        "scales": (a, b, short.float(), scale_b),
        "bias": (a, b, scale_a, scale_b, short),
    }.items():
        with pytest.raises((RuntimeError, ValueError), match=f"Its reason: {reason}"):
            scaled_mm(*arguments, out_dtype=BF16)


@each_scaling
@pytest.mark.usefixtures("allclose_for_fp8")
def test_opcheck(device, scalings):
    arguments, _ = problem(device, scalings)
    bias = torch.randn(384, dtype=BF16, device=device)
    torch.library.opcheck(scaled_mm, arguments, {"bias": bias, "out_dtype": BF16})
    assert not fallbacks


@each_scaling
def test_it_compiles_as_one_graph_for_any_number_of_tokens(device, scalings):
    @torch.compile(fullgraph=True, dynamic=True)
    def layer(a, b, scale_a, scale_b):
        return scaled_mm(a, b, scale_a * 2, scale_b, out_dtype=BF16) / 2

    for m in (36, 20):
        arguments, exact = problem(device, scalings, m)
        assert_near(layer(*arguments), exact)
    assert len(gemmtune.torch.descriptions()) == 2
    assert not fallbacks


def test_a_trace_refuses_matrices_that_cannot_be_multiplied():
    (a, b, *scales), _ = problem("meta")
    assert scaled_mm(a, b, *scales, out_dtype=BF16).shape == (36, 384)
    with pytest.raises(RuntimeError, match=r"M×K and K×N matrices.*36, 512.*256, 384"):
        scaled_mm(a, b[:256], *scales, out_dtype=BF16)


def test_autocast_changes_nothing(device):
    arguments, _ = problem(device, SCALINGS[1])
    want = scaled_mm(*arguments, out_dtype=torch.float32)
    with torch.autocast(device, BF16):
        assert_close(scaled_mm(*arguments, out_dtype=torch.float32), want, rtol=0, atol=0)
    assert not fallbacks


def test_a_miss_is_paid_for_once(device, monkeypatch):
    calls, create = [], _c.create
    monkeypatch.setattr(_c, "create", lambda *args: calls.append(args[0]) or create(*args))
    monkeypatch.setenv("GEMMTUNE_ON_MISS", "fail")
    arguments, exact = problem(device)
    for _ in range(5):
        assert_near(scaled_mm(*arguments, out_dtype=BF16), exact)
    assert calls.count("dispatch") == 1
    assert fallbacks == {"not tuned": 5}


def test_the_next_process_finds_the_decision(python, tmp_path):
    program = """
import gemmtune.torch, torch
x, one = torch.ones(16, 16).to(torch.float8_e4m3fn), torch.ones(())
gemmtune.torch.scaled_mm(x, x.t(), one, one, out_dtype=torch.float32)
print(gemmtune.torch.descriptions()[0].split()[2])
"""
    sources = [python(program, GEMMTUNE_DB=str(tmp_path / "tuning.db")).stdout for _ in range(2)]
    assert sources == ["tuned\n", "cached\n"]


def test_a_drain_changes_a_shape_to_its_winner(device, monkeypatch):
    monkeypatch.setenv("GEMMTUNE_ON_MISS", "background")
    arguments, exact = problem(device)
    assert_near(scaled_mm(*arguments, out_dtype=BF16), exact)
    assert gemmtune.torch.descriptions()[0].split()[2] == "untuned"
    assert gemmtune.torch.drain()
    assert gemmtune.torch.descriptions()[0].split()[2] == "tuned"


def test_nothing_is_opened_or_tuned_while_pytorch_reports_a_capture(monkeypatch):
    (known, _), (new, exact) = problem("cpu"), problem("cpu", m=20)
    with monkeypatch.context() as capture:
        capture.setattr(_c, "capturing", lambda _: True)
        scaled_mm(*known, out_dtype=BF16)
        assert not _engines._engines
    scaled_mm(*known, out_dtype=BF16)

    monkeypatch.setattr(_c, "capturing", lambda _: True)
    scaled_mm(*known, out_dtype=BF16)
    assert_near(scaled_mm(*new, out_dtype=BF16), exact)
    assert len(gemmtune.torch.descriptions()) == 1
    assert fallbacks == {"a new shape during graph capture": 2}


@needs_gpu
@each_scaling
def test_a_graph_reads_new_scales_and_leaves_new_shapes_to_pytorch(scalings):
    (known, exact), (new, new_exact) = problem("cuda", scalings), problem("cuda", scalings, m=20)
    scaled_mm(*known, out_dtype=BF16)
    torch._scaled_mm(*new, out_dtype=BF16)  # cuBLASLt needs its own warm-up
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        ours, theirs = scaled_mm(*known, out_dtype=BF16), scaled_mm(*new, out_dtype=BF16)
    known[2].mul_(3)
    graph.replay()
    assert_near(ours, exact * 3)
    assert_near(theirs, new_exact)
    assert fallbacks == {"a new shape during graph capture": 1}


@needs_gpu
def test_it_runs_in_the_graphs_of_torch_compile():
    @torch.compile(fullgraph=True, mode="reduce-overhead")
    def layer(*arguments):
        return scaled_mm(*arguments, out_dtype=BF16)

    for _ in range(4):  # a warm-up, the capture and two replays
        arguments, exact = problem("cuda", SCALINGS[1])
        assert_near(layer(*arguments), exact)
    assert not fallbacks


@needs_gpu
def test_it_runs_on_the_current_stream():
    arguments, exact = problem("cuda")
    scaled_mm(*arguments, out_dtype=BF16)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        arguments[2].neg_()
        assert_near(scaled_mm(*arguments, out_dtype=BF16), -exact)
