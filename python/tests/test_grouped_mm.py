"""Runs on the host device, and again on the GPU if there is one."""

import pytest
import torch
from operators import (
    BF16,
    activated,
    assert_near,
    assert_near_in_norm,
    needs_gpu,
    offsets,
    rows_of_groups,
)

import gemmtune.torch
from gemmtune.torch import fallbacks, grouped_mm

pytestmark = pytest.mark.usefixtures("fresh_engines")
F16, F32 = torch.float16, torch.float32
ROWS, N, K = 40, 24, 32
UNEVEN = [7, 7, 29, 40]
ROUTINGS = {"uneven": UNEVEN, "one group": [0, 0, 40, 40], "unrouted rows": [0, 2, 5, 33]}
each_layout = pytest.mark.parametrize("layout", ["nt", "nn", "tn"])


def problem(device, layout="nt", dtype=BF16, rows=ROWS, groups=4, out_dtype=None):
    """Returns an input, a mat2 and a bias, which all need gradients."""
    a = torch.randn(rows, K)
    if layout == "tn":
        a, b = a.mT, torch.randn(rows, N)
    else:
        b = torch.randn(groups, N, K).mT if layout == "nt" else torch.randn(groups, K, N)
    bias = torch.randn(groups, N).to(device, out_dtype or dtype)
    return [t.requires_grad_() for t in (a.to(device, dtype), b.to(device, dtype), bias)]


def loop(a, b, bias, ends):
    """Computes the product with one matmul for each group. Unrouted rows are left out."""
    groups = list(enumerate(rows_of_groups(ends)))
    if b.dim() == 2:
        return torch.stack([a[:, rows] @ b[rows] + bias[g] for g, rows in groups])
    return torch.cat([a[rows] @ b[g] + bias[g] for g, rows in groups])


def in_fp64(tensors):
    return [t.detach().double().requires_grad_() for t in tensors]


def check_against_fp64(got, operands, ends):
    """Checks a result and its gradients, with NaN in the unrouted rows of the incoming gradient."""
    exact_operands = in_fp64(operands)
    exact = loop(*exact_operands, ends)
    assert_near(got[: len(exact)], exact)

    dc = torch.randn_like(got, dtype=BF16).to(got.dtype)
    dc[len(exact) :] = torch.nan
    exact_gradients = torch.autograd.grad(exact, exact_operands, dc[: len(exact)].double())
    for gradient, want in zip(torch.autograd.grad(got, operands, dc), exact_gradients, strict=True):
        assert_near(gradient, want)
        assert not gradient[want == 0].any()


def run(operands, ends, function=grouped_mm, **options):
    a, b, bias = operands
    return function(a, b, offsets(ends, a.device), bias, **options)


@each_layout
@pytest.mark.parametrize(
    ("dtype", "out_dtype"), [(BF16, None), (F16, None), (F32, None), (BF16, F32)], ids=str
)
@pytest.mark.usefixtures("nan_in_new_memory")
def test_the_result_and_its_gradients_agree_with_fp64(device, layout, dtype, out_dtype):
    for ends in ROUTINGS.values():
        operands = problem(device, layout, dtype, out_dtype=out_dtype)
        got = run(operands, ends, out_dtype=out_dtype)
        assert got.dtype == (out_dtype or dtype)
        check_against_fp64(got, operands, ends)
    assert not fallbacks


@each_layout
def test_it_agrees_with_pytorch(device, layout):
    (a, b, _), offs = problem(device, layout), offsets([8, 16, 32, 40], device)
    assert_near(grouped_mm(a, b, offs), torch._grouped_mm(a, b, offs))
    assert f":bf16:{layout}:groups=4 " in gemmtune.torch.descriptions()[0]


def test_nan_in_unrouted_rows_and_idle_groups_is_harmless(device):
    operands, ends = problem(device), ROUTINGS["unrouted rows"]
    with torch.no_grad():
        operands[0][ends[-1] :] = operands[1][0] = operands[2][0] = torch.nan
    check_against_fp64(run(operands, ends), operands, ends)


@each_layout
@pytest.mark.parametrize(("rows", "ends"), [(1, [0, 1]), (9, [9])])
def test_there_may_be_one_row_or_one_group(device, layout, rows, ends):
    operands = problem(device, layout, rows=rows, groups=len(ends))
    check_against_fp64(run(operands, ends), operands, ends)
    assert not fallbacks


def test_views_are_read_in_place(device):
    a, b, bias = problem(device, groups=8)
    operands = [a[:, 8:], b[::2, 8:], bias[:4]]
    offs = offsets(UNEVEN, device).repeat_interleave(2)[::2]
    check_against_fp64(grouped_mm(*operands[:2], offs, operands[2]), operands, UNEVEN)
    assert not fallbacks


@each_layout
def test_a_gradient_has_its_operands_strides(device, layout):
    operands = problem(device, layout)
    da, db = torch.autograd.grad(run(operands, UNEVEN).sum(), operands[:2])
    assert (da.stride(), db.stride()) == (operands[0].stride(), operands[1].stride())
    assert not fallbacks


def test_frozen_weights_cost_no_weight_gradient(device):
    a, b, bias = problem(device)
    run([a, b.detach(), bias.detach()], UNEVEN).sum().backward()
    assert [line.split(":")[2] for line in gemmtune.torch.descriptions()] == ["nt", "nn"]


@each_layout
@pytest.mark.usefixtures("nan_in_new_memory", "untimed")
def test_an_epilogue_and_its_gradients_agree_with_fp64(device, layout):
    operands, ends = problem(device, layout), ROUTINGS["unrouted rows"]
    for epilogue in ("relu", "gelu", "silu", "swiglu"):
        exact_operands = in_fp64(operands)
        exact = activated(loop(*exact_operands, ends), epilogue)
        got = run(operands, ends, epilogue=epilogue)[: len(exact)]
        assert_near_in_norm(got, exact)
        dc = torch.randn_like(got)
        wanted = torch.autograd.grad(exact, exact_operands, dc.double())
        for pair in zip(torch.autograd.grad(got, operands, dc), wanted, strict=True):
            assert_near_in_norm(*pair)
    assert not fallbacks


def test_an_epilogue_follows_a_fallback_too(monkeypatch):
    monkeypatch.setenv("GEMMTUNE_ON_MISS", "fail")
    operands = problem("cpu", dtype=F32)
    exact = activated(loop(*in_fp64(operands), UNEVEN), "swiglu")
    assert_near(run(operands, UNEVEN, epilogue="swiglu"), exact)
    assert fallbacks == {"not tuned": 1}


def test_a_gradient_has_a_gradient(device):
    def second_gradients(result, operands):
        first = torch.autograd.grad(result.square().sum(), operands, create_graph=True)
        return torch.autograd.grad(sum(g.square().sum() for g in first), operands)

    operands = problem(device, dtype=F32)
    exact = in_fp64(operands)
    got = second_gradients(run(operands, UNEVEN), operands)
    for pair in zip(got, second_gradients(loop(*exact, UNEVEN), exact), strict=True):
        assert_near(*pair)


@each_layout
@pytest.mark.usefixtures("nan_in_new_memory")
def test_pytorch_gives_the_same_results_for_a_shape_that_is_not_tuned(device, layout, monkeypatch):
    monkeypatch.setenv("GEMMTUNE_ON_MISS", "fail")
    operands, ends = problem(device, layout, F32), [8, 8, 16, 32]
    check_against_fp64(run(operands, ends), operands, ends)
    assert list(fallbacks) == ["not tuned"]


def test_an_empty_group_is_zero_even_if_pytorch_does_not_write_it(monkeypatch):
    monkeypatch.setenv("GEMMTUNE_ON_MISS", "fail")
    monkeypatch.setattr(torch, "_grouped_mm", lambda *_: torch.full((4, K, N), torch.nan))
    a, b, _ = problem("cpu", "tn", F32)
    got = grouped_mm(a, b, offsets([0, 8, 8, 40], "cpu"))
    assert (got == 0).all(2).all(1).tolist() == [True, False, True, False]


def test_what_gemmtune_cannot_express_goes_to_pytorch_and_is_counted(device):
    (a, b, _), ends = problem(device, dtype=F32), [8, 16, 24, 32]
    offs, by_column = offsets(ends, device), a.mT.contiguous().mT
    groups = list(enumerate(rows_of_groups(ends)))
    for reason, operands, reference in [
        ("no offs", (b.mT, b), lambda x, y: x @ y),
        (
            "dimensions",
            (b.mT, a.mT),
            lambda x, y: torch.cat([x[g] @ y[:, r] for g, r in groups], 1),
        ),
        ("strides", (by_column, b), lambda x, y: loop(x, y, [0] * 4, ends)),
        ("strides", (a, b[:1].expand_as(b)), lambda x, y: loop(x, y, [0] * 4, ends)),
    ]:
        fallbacks.clear()
        operands = [t.detach().requires_grad_() for t in operands]
        got = grouped_mm(*operands, None if reason == "no offs" else offs)
        assert fallbacks == {reason: 1}
        exact_operands = in_fp64(operands)
        exact = reference(*exact_operands)
        got = got[tuple(slice(size) for size in exact.shape)]
        assert_near(got, exact)
        gradients = torch.autograd.grad(got.square().sum(), operands)
        exact_gradients = torch.autograd.grad(exact.square().sum(), exact_operands)
        for pair in zip(gradients, exact_gradients, strict=True):
            assert_near(*pair)


def test_too_many_groups_go_to_pytorch():
    operands, ends = problem("cpu", dtype=F32, groups=1025), [3] * 1024 + [ROWS]
    assert_near(run(operands, ends), loop(*in_fp64(operands), ends))
    assert fallbacks == {"number of groups": 1}


def test_no_rows_give_zero_gradients():
    operands = problem("cpu", rows=0)
    got = run(operands, [0] * 4)
    assert got.shape == (0, N)
    assert not any(g.any() for g in torch.autograd.grad(got.sum(), operands))


@pytest.mark.parametrize("where", ["cpu", "meta"])  # torch.compile traces as on the meta device
def test_a_bad_call_is_told_its_cause(where):
    (a, b, bias), offs = problem(where), offsets(UNEVEN, where)
    for cause, arguments in {
        "2D or 3D": (a[0], b, offs),
        r"M×K and K×N matrices.*\[40, 32\].*\[4, 16, 24\]": (a, b[:, :16], offs),
        "offs exactly if": (a, b),
        "1D and int32.*offs torch.int64": (a, b, offs.long()),
        "one matrix for each group": (a, b[:3], offs),
        "N values for each group": (a, b, offs, bias[0]),
        "a 2D input if it has a bias": (b.mT, b, None, bias),
    }.items():
        with pytest.raises(RuntimeError, match=cause):
            grouped_mm(*arguments)


def test_bad_types_get_pytorchs_error_and_gemmtunes_reason(device):
    (a, b, _), offs = problem(device), offsets(UNEVEN, device)
    with pytest.raises(RuntimeError, match="Its reason: type"):
        grouped_mm(a.double(), b.double(), offs)
    with pytest.raises(RuntimeError, match="Its reason: out_dtype"):
        grouped_mm(a, b, offs, out_dtype=F16)


@each_layout
def test_opcheck(device, layout):
    a, b, bias = problem(device, layout)
    torch.library.opcheck(grouped_mm, (a, b, offsets(UNEVEN, device), bias))
    assert not fallbacks


def test_opcheck_with_an_epilogue():
    a, b, bias = problem("cpu")
    torch.library.opcheck(grouped_mm, (a, b, offsets(UNEVEN, "cpu"), bias), {"epilogue": "swiglu"})
    assert not fallbacks


@each_layout
@pytest.mark.usefixtures("nan_in_new_memory")
def test_it_compiles_as_one_graph_for_any_routing_and_number_of_rows(device, layout):
    @torch.compile(fullgraph=True, dynamic=True)
    def layer(a, b, offs, bias):
        return grouped_mm(a * 2, b, offs, bias * 2) / 2

    operands = problem(device, layout)
    check_against_fp64(run(operands, UNEVEN, layer), operands, UNEVEN)
    with torch.compiler.set_stance("fail_on_recompile"):
        operands, ends = problem(device, layout, rows=56), ROUTINGS["unrouted rows"]
        check_against_fp64(run(operands, ends, layer), operands, ends)
    assert not fallbacks


@pytest.mark.parametrize("dtype", [BF16, F16], ids=str)
@pytest.mark.parametrize("compiled", [False, True])
def test_autocast_casts_to_the_type_of_its_region(device, dtype, compiled):
    def layer(*arguments):
        with torch.autocast(device, dtype):
            return grouped_mm(*arguments)

    operands = [t.detach().float().requires_grad_() for t in problem(device, dtype=dtype)]
    got = run(operands, UNEVEN, torch.compile(layer, fullgraph=True) if compiled else layer)
    assert got.dtype == dtype
    check_against_fp64(got, operands, UNEVEN)
    assert not fallbacks


def test_neither_pass_needs_the_values_of_offs():
    operands = problem("meta")  # whose tensors have no values to read
    gradients = torch.autograd.grad(run(operands, UNEVEN).sum(), operands)
    assert [g.shape for g in gradients] == [t.shape for t in operands]


@needs_gpu
def test_one_graph_of_both_passes_serves_any_routing():
    operands, offs = problem("cuda"), offsets(UNEVEN, "cuda")
    dc = torch.randn(ROWS, N, dtype=BF16, device="cuda")

    def step():
        c = grouped_mm(*operands[:2], offs, operands[2])
        return c.detach(), *torch.autograd.grad(c, operands, dc)

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        c, *gradients = step()
    for ends in ROUTINGS.values():
        offs.copy_(offsets(ends, "cuda"))
        graph.replay()
        exact_operands = in_fp64(operands)
        exact = loop(*exact_operands, ends)
        assert_near(c[: ends[-1]], exact)
        wanted = torch.autograd.grad(exact, exact_operands, dc[: ends[-1]].double())
        for pair in zip(gradients, wanted, strict=True):
            assert_near(*pair)
    assert not fallbacks


@needs_gpu
def test_it_runs_in_the_graphs_of_torch_compile():
    layer = torch.compile(lambda *args: grouped_mm(*args), fullgraph=True, mode="reduce-overhead")
    for ends in [UNEVEN, *ROUTINGS.values()]:  # a warm-up, the capture and two replays
        torch.compiler.cudagraph_mark_step_begin()
        operands = problem("cuda")
        check_against_fp64(run(operands, ends, layer), operands, ends)
    assert not fallbacks
