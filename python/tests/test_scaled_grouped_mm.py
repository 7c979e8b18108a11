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
    offsets,
    random_operand,
    rows_of_groups,
)

import gemmtune.torch
from gemmtune.torch import fallbacks, scaled_grouped_mm

pytestmark = pytest.mark.usefixtures("fresh_engines")
ENDS = (13, 13, 36)


def problem(device, scalings=SCALINGS[1], ends=ENDS, n=144, k=272, types=(E4M3, E4M3)):
    """Returns the first five arguments of scaled_grouped_mm, and their product in FP64."""
    a, scale_a, scaled_a = random_operand(ends[-1], k, scalings[0], types[0], device)
    weights = [random_operand(n, k, scalings[1], types[1], device) for _ in ends]
    # These are stacked as a checkpoint stores them.
    b, scale_b, scaled_b = (torch.stack(parts) for parts in zip(*weights, strict=True))
    exact = torch.cat([scaled_a[r] @ scaled_b[g].mT for g, r in enumerate(rows_of_groups(ends))])
    scale_a = scale_a.mT.contiguous().mT
    return (a, b.mT, scale_a.squeeze(), scale_b.mT.squeeze(), offsets(ends, device)), exact


@pytest.mark.parametrize("scaling_a", ["tensor", "row", "1x128"])
@pytest.mark.parametrize("scaling_b", ["tensor", "row", "128x128"])
def test_any_scalings_combine_and_edge_blocks_are_partial(device, scaling_a, scaling_b):
    arguments, exact = problem(device, (scaling_a, scaling_b))
    got = scaled_grouped_mm(*arguments)
    assert got.dtype == BF16
    assert_near(got, exact)
    assert not fallbacks


@each_scaling
@pytest.mark.usefixtures("untimed")
def test_an_epilogue_follows_the_product(device, scalings):
    arguments, exact = problem(device, scalings, n=512)
    for epilogue in ("silu", "swiglu"):
        got = scaled_grouped_mm(*arguments, epilogue=epilogue)
        assert_near_in_norm(got, activated(exact, epilogue))
        assert (
            scaled_grouped_mm(*(t.to("meta") for t in arguments), epilogue=epilogue).shape
            == got.shape
        )
    assert not fallbacks


def test_row_scales_may_keep_the_axis_of_k(device):
    (a, b, scale_a, scale_b, offs), exact = problem(device)
    assert_near(scaled_grouped_mm(a, b, scale_a[:, None], scale_b[:, None], offs), exact)
    assert not fallbacks


@pytest.mark.parametrize("dtype", [BF16, torch.float16, torch.float32], ids=str)
def test_each_output_type_takes_a_bias_for_each_group(device, dtype):
    arguments, exact = problem(device, types=(E5M2, E4M3))
    bias = torch.randn(len(ENDS), 144, dtype=dtype, device=device)
    with torch.autocast(device, BF16):  # which must change nothing
        got = scaled_grouped_mm(*arguments, bias, out_dtype=dtype, use_fast_accum=True)
    assert got.dtype == dtype
    assert_near(got, exact + bias[[0] * 13 + [2] * 23])
    assert not fallbacks


def test_what_gemmtune_cannot_express_goes_to_pytorch_and_is_counted(device, monkeypatch):
    (a, b, scale_a, scale_b, offs), _ = problem(device, SCALINGS[2])
    one = torch.ones((), device=device)
    monkeypatch.setattr(torch, "_scaled_grouped_mm", lambda *_: torch.empty(0))
    for reason, arguments in [
        ("scales", (a, b, scale_a.contiguous(), scale_b, offs)),
        ("scales", (a, b, scale_a, scale_b.contiguous(), offs)),
        ("scales", (a, b, scale_a, scale_b[:, 0, 0], offs)),
        ("scales", (a, b, scale_a, scale_b[0], offs)),
        ("scales", (a, b, scale_a, one, offs)),
        ("strides", (a, b.contiguous(), scale_a, scale_b, offs)),
        ("dimensions", (a, b[0], one, one, offs)),
        ("no offs", (b.mT, b, scale_a, scale_b)),
        ("scale_result", (a, b, scale_a, scale_b, offs, None, one)),
    ]:
        fallbacks.clear()
        scaled_grouped_mm(*arguments)
        assert fallbacks == {reason: 1}


def test_a_bad_call_gets_pytorchs_error_and_gemmtunes_reason(device):
    (a, *rest), _ = problem(device)
    with pytest.raises((RuntimeError, ValueError), match="Its reason: type"):
        scaled_grouped_mm(a.float(), *rest)


@each_scaling
@pytest.mark.usefixtures("allclose_for_fp8")
def test_opcheck(device, scalings):
    arguments, _ = problem(device, scalings)
    bias = torch.randn(len(ENDS), 144, dtype=BF16, device=device)
    torch.library.opcheck(scaled_grouped_mm, arguments, {"bias": bias})
    assert not fallbacks


def test_it_compiles_as_one_graph_for_any_number_of_rows(device):
    @torch.compile(fullgraph=True, dynamic=True)
    def layer(a, b, scale_a, scale_b, offs):
        return scaled_grouped_mm(a, b, scale_a * 2, scale_b, offs) / 2

    for ends in (ENDS, (0, 9, 20)):
        arguments, exact = problem(device, SCALINGS[2], ends)
        assert_near(layer(*arguments), exact)
    assert len(gemmtune.torch.descriptions()) == 2
    assert not fallbacks


@needs_gpu
def test_pytorch_takes_the_same_row_scales(monkeypatch):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("PyTorch's grouped FP8 kernel needs Hopper")
    monkeypatch.setenv("GEMMTUNE_ON_MISS", "fail")
    arguments, exact = problem("cuda", ends=(16, 16, 48))
    assert_near(scaled_grouped_mm(*arguments), exact)
    assert fallbacks == {"not tuned": 1}


@needs_gpu
@each_scaling
def test_one_graph_serves_any_routing(scalings):
    (known, _), (new, exact) = problem("cuda", scalings), problem("cuda", scalings, (0, 30, 36))
    scaled_grouped_mm(*known)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = scaled_grouped_mm(*known)
    for captured, value in zip(known, new, strict=True):
        captured.copy_(value)
    graph.replay()
    assert_near(got, exact)
    assert not fallbacks
