"""Runs on the host device, and again on the GPU if there is one."""

import pytest
import torch
from operators import BF16, activated, assert_near_in_norm, needs_gpu
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

import gemmtune.torch
from gemmtune.torch import fallbacks, linear

pytestmark = pytest.mark.usefixtures("fresh_engines", "untimed")
F16, F32, F64 = torch.float16, torch.float32, torch.float64
N, K = 48, 64
EPILOGUES = [None, "relu", "gelu", "silu", "swiglu"]
TOLERANCES = {BF16: 2**-6, F16: 2**-9, F32: 1e-4, F64: 1e-12}


def problem(device, epilogue=None, dtype=BF16, leading=(24,)):
    """Returns every tensor that an epilogue takes, by its argument's name. All need gradients."""
    tensors = {
        "input": torch.randn(*leading, K),
        "weight": torch.randn(N, K) / K**0.5,
        "bias": torch.randn(N),
    }
    if epilogue != "swiglu":
        tensors["residual"] = torch.randn(*leading, N)
    return {name: t.to(device, dtype).requires_grad_() for name, t in tensors.items()}


def unfused(input, weight, bias=None, *, epilogue=None, residual=0):
    return activated(functional.linear(input, weight, bias) + residual, epilogue)


def in_fp64(tensors):
    return {name: t.detach().double().requires_grad_() for name, t in tensors.items()}


def check_against_fp64(got, tensors, epilogue):
    """Checks a result and its gradients."""
    exact_tensors, tolerance = in_fp64(tensors), TOLERANCES[got.dtype]
    exact = unfused(**exact_tensors, epilogue=epilogue)
    assert got.is_contiguous()
    assert_near_in_norm(got, exact, tolerance)

    dy = torch.randn_like(got)
    wanted = torch.autograd.grad(exact, list(exact_tensors.values()), dy.double())
    for pair in zip(torch.autograd.grad(got, list(tensors.values()), dy), wanted, strict=True):
        assert_near_in_norm(*pair, tolerance)


@pytest.mark.parametrize("dtype", [BF16, F16, F32], ids=str)
@pytest.mark.usefixtures("nan_in_new_memory")
def test_the_result_and_its_gradients_agree_with_fp64(device, dtype):
    for epilogue in EPILOGUES:
        for left_out in ([], ["bias"], ["residual"], ["bias", "residual"]):
            tensors = problem(device, epilogue, dtype)
            tensors = {name: t for name, t in tensors.items() if name not in left_out}
            got = linear(**tensors, epilogue=epilogue)
            assert got.dtype == dtype
            check_against_fp64(got, tensors, epilogue)
    assert not fallbacks


def test_a_tuned_mlp_block_is_two_gemms(device, monkeypatch):
    monkeypatch.setenv("GEMMTUNE_ON_MISS", "tune")
    x, gate_up, _ = (t.detach() for t in problem(device, "swiglu").values())
    down = torch.randn(K, N // 2, dtype=BF16, device=device)
    got = linear(linear(x, gate_up, epilogue="swiglu"), down, residual=x)
    hidden = unfused(x.double(), gate_up.double(), epilogue="swiglu")
    assert_near_in_norm(got, x + hidden @ down.double().T)
    shapes = [line.split()[0] for line in gemmtune.torch.descriptions()]
    assert shapes == ["24x48x64:bf16:nt:epilogue=swiglu", "24x64x24:bf16:nt"]


def test_there_may_be_any_leading_dimensions(device):
    for leading in [(), (1,), (2, 3), (2, 1, 5)]:
        for epilogue in ("silu", "swiglu"):
            tensors = problem(device, epilogue, leading=leading)
            check_against_fp64(linear(**tensors, epilogue=epilogue), tensors, epilogue)
    assert not fallbacks


VIEWS = {
    "transposed": lambda t: t.transpose(0, -1).contiguous().transpose(0, -1),
    "padded and unaligned": lambda t: functional.pad(t, (1, 2))[..., 1:-2],
    "strided": lambda t: t.repeat_interleave(2, -1)[..., ::2],
    "broadcast": lambda t: t[:1].expand_as(t),
}


@pytest.mark.parametrize("view", VIEWS)
def test_any_strides_are_taken(device, view):
    for leading in [(1,), (24,), (2, 3)]:
        for epilogue in (None, "swiglu"):
            tensors = problem(device, epilogue, leading=leading)
            tensors = {name: VIEWS[view](t) for name, t in tensors.items()}
            check_against_fp64(linear(**tensors, epilogue=epilogue), tensors, epilogue)
    assert not fallbacks


def test_frozen_weights_cost_no_weight_gradient():
    x, weight, *_ = problem("cpu").values()
    linear(x, weight.detach()).sum().backward()
    assert [line.split()[0].split(":")[2] for line in gemmtune.torch.descriptions()] == ["nt", "nn"]


@pytest.mark.parametrize("epilogue", EPILOGUES)
def test_fp64_goes_to_pytorch_and_has_second_gradients(epilogue):
    tensors = problem("cpu", epilogue, F64, (2, 3))
    check_against_fp64(linear(**tensors, epilogue=epilogue), tensors, epilogue)
    assert list(fallbacks) == ["type"]

    def layer(*values):
        return linear(**dict(zip(tensors, values, strict=True)), epilogue=epilogue)

    assert torch.autograd.gradgradcheck(layer, list(tensors.values()), fast_mode=True)


@pytest.mark.parametrize("policy", ["untimed", "fail"])
def test_the_result_may_be_changed_in_place(policy, monkeypatch):
    monkeypatch.setenv("GEMMTUNE_ON_MISS", policy)
    tensors = problem("cpu", leading=(2, 3))
    check_against_fp64(linear(**tensors).relu_(), tensors, "relu")
    assert list(fallbacks) == (["not tuned"] if policy == "fail" else [])


def test_no_rows_give_zero_gradients():
    tensors = problem("cpu", "swiglu", leading=(2, 0))
    got = linear(**tensors, epilogue="swiglu")
    assert got.shape == (2, 0, N // 2)
    assert not any(g.any() for g in torch.autograd.grad(got.sum(), list(tensors.values())))


@pytest.mark.parametrize("where", ["cpu", "meta"])  # torch.compile traces as on the meta device
def test_a_bad_call_is_told_its_cause(where):
    x, weight, bias, residual = problem(where).values()
    for cause, change in [
        (r"weight of N×K.*\[24, 64\].*\[64, 48\]", {"weight": weight.T}),
        ("weight of N×K", {"weight": weight[0]}),
        ("input of …×K", {"input": x[0, 0]}),
        ("bias with N values", {"bias": bias[1:]}),
        ("residual of the result's size", {"residual": residual[0]}),
        ("one type.*residual torch.float32", {"residual": residual.float()}),
        ("no residual if the epilogue is swiglu", {"residual": residual, "epilogue": "swiglu"}),
        ("even N.*47", {"weight": weight[1:], "epilogue": "swiglu"}),
        ("swiglu.*not 'tanh'", {"epilogue": "tanh"}),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            linear(**{"input": x, "weight": weight} | change)
    assert not fallbacks


@pytest.mark.parametrize("epilogue", [None, "gelu", "swiglu"])
def test_opcheck(device, epilogue):
    x, weight, bias, *residual = problem(device, epilogue, F32, (2, 3)).values()
    options = {"epilogue": epilogue, "residual": residual[0] if residual else None}
    torch.library.opcheck(linear, (x, weight, bias), options)
    assert not fallbacks


@pytest.mark.parametrize("epilogue", ["silu", "swiglu"])
def test_it_compiles_as_one_graph_for_any_number_of_rows(device, epilogue):
    @torch.compile(fullgraph=True, dynamic=True)
    def layer(tensors):
        return linear(**{name: t * 1 for name, t in tensors.items()}, epilogue=epilogue)

    tensors = problem(device, epilogue, leading=(2, 3))
    check_against_fp64(layer(tensors), tensors, epilogue)
    with torch.compiler.set_stance("fail_on_recompile"):
        tensors = problem(device, epilogue, leading=(4, 5))
        check_against_fp64(layer(tensors), tensors, epilogue)
    assert not fallbacks


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_autocast_casts_to_the_type_of_its_region(device, compiled):
    def layer(tensors):
        with torch.autocast(device, F16):
            return linear(**tensors, epilogue="silu")

    tensors = problem(device, dtype=F32)
    got = (torch.compile(layer, fullgraph=True) if compiled else layer)(tensors)
    assert got.dtype == F16
    check_against_fp64(got, tensors, "silu")
    assert not fallbacks


@pytest.mark.parametrize("context", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_dispatch_mode_sees_the_operator_and_not_its_insides(context):
    seen = []

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args, kwargs):
            seen.append(function)
            return function(*args, **kwargs)

    tensors = problem("cpu")
    with context(), Record():
        got = linear(**tensors)
    assert seen == [linear]
    assert got.requires_grad == (context is torch.enable_grad)
    assert_near_in_norm(got.clone(), unfused(**in_fp64(tensors)))


@needs_gpu
@torch.no_grad()
def test_a_graph_reads_new_inputs():
    known, new = problem("cuda"), problem("cuda")

    def step(input, weight, bias, residual, function=linear):
        gated = function(input, weight, bias, epilogue="swiglu")
        return gated, function(input, weight, residual=residual)

    step(**known)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = step(**known)
    for name, captured in known.items():
        captured.copy_(new[name])
    graph.replay()
    for pair in zip(got, step(**in_fp64(new), function=unfused), strict=True):
        assert_near_in_norm(*pair)
    assert not fallbacks
