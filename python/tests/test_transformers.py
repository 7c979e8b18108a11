"""Compares tiny random models with the same models on transformers' loop over the experts."""

import copy
import importlib

import pytest
import torch
from operators import BF16, needs_gpu

import gemmtune.torch
from gemmtune.torch import fallbacks

transformers = pytest.importorskip("transformers", minversion="5.17")
importlib.import_module("gemmtune.transformers")

pytestmark = pytest.mark.usefixtures("fresh_engines")
EXPERTS, HIDDEN, VOCABULARY = 8, 32, 64
FAMILIES = {
    "qwen3_moe": {"num_experts": EXPERTS, "moe_intermediate_size": 24},
    # Its weights are transposed, it has biases, and it interleaves the gate with the up projection.
    "gpt_oss": {"num_local_experts": EXPERTS},
    # Its experts have no gate.
    "nemotron_h": {
        "n_routed_experts": EXPERTS,
        "moe_intermediate_size": 24,
        "moe_shared_expert_intermediate_size": 24,
        "layers_block_type": ["attention", "moe"],
    },
}


def models(family, device):
    """Returns a stock model, and a copy whose experts run on gemmtune."""
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=VOCABULARY,
        hidden_size=HIDDEN,
        intermediate_size=24,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=16,
        num_experts_per_tok=2,
        **FAMILIES[family],
    )
    stock = transformers.AutoModelForCausalLM.from_config(config, experts_implementation="eager")
    for name, parameter in stock.named_parameters():
        if "experts" in name:  # biases start at zero, and small weights would hide a mistake
            torch.nn.init.normal_(parameter, std=0.2)
    ours = copy.deepcopy(stock.to(device))
    ours.set_experts_implementation("gemmtune")
    return stock, ours


def first_experts(model):
    return next(module for name, module in model.named_modules() if name.endswith(".experts"))


def routed_tokens(device, dtype=torch.float32, tokens=10):
    """Returns the arguments of a module of experts."""
    weights, index = torch.rand(tokens, EXPERTS, device=device).topk(2)
    hidden = torch.randn(tokens, HIDDEN, dtype=dtype, device=device)
    return hidden.requires_grad_(), index, weights.to(dtype).requires_grad_()


def assert_agree(got, want, tolerance=1e-4):
    assert got.dtype == want.dtype
    assert (got - want).norm() <= tolerance * want.norm()


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_and_gradients_agree_with_stock(device, family):
    stock, ours = models(family, device)
    prompt = torch.randint(VOCABULARY, (1, 5), device=device)  # so short that some experts idle
    want, got = (model(prompt, labels=prompt, use_cache=False) for model in (stock, ours))
    assert_agree(got.logits, want.logits)
    (want.loss + got.loss).backward()
    for mine, theirs in zip(ours.parameters(), stock.parameters(), strict=True):
        assert_agree(mine.grad, theirs.grad)
    assert {line.split(":")[2] for line in gemmtune.torch.descriptions()} == {"nt", "nn", "tn"}
    assert not fallbacks


def test_a_checkpoint_loads_with_it_and_generates_the_same_tokens(device, tmp_path):
    stock, _ = models("qwen3_moe", device)
    stock.save_pretrained(tmp_path)
    ours = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, experts_implementation="gemmtune"
    ).to(device)
    prompt = torch.randint(VOCABULARY, (1, 5), device=device)
    assert torch.equal(*(model.generate(prompt, max_new_tokens=4) for model in (stock, ours)))
    assert any(line.startswith("2x") for line in gemmtune.torch.descriptions())  # decoding


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss"])
def test_the_experts_compile_as_one_graph_under_autocast(device, family):
    stock, ours = map(first_experts, models(family, device))
    arguments = routed_tokens(device)
    with torch.autocast(device, BF16):
        got = torch.compile(ours, fullgraph=True)(*arguments)
    want = stock(*arguments)
    assert_agree(got, want, 0.02)
    (got.square().sum() + want.square().sum()).backward()
    assert_agree(ours.gate_up_proj.grad, stock.gate_up_proj.grad, 0.02)
    assert all(":bf16:" in line for line in gemmtune.torch.descriptions())
    assert not fallbacks


def uses_swiglu_epilogue():
    return any("swiglu" in line for line in gemmtune.torch.descriptions())


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.usefixtures("untimed")
def test_only_a_plain_swiglu_is_fused_and_only_without_a_gradient(device, family):
    stock, ours = map(first_experts, models(family, device))
    arguments = routed_tokens(device)
    ours(*arguments)
    assert not uses_swiglu_epilogue()
    with torch.no_grad():
        assert_agree(ours(*arguments), stock(*arguments))
    assert uses_swiglu_epilogue() == (family == "qwen3_moe")
    assert not fallbacks


@torch.no_grad()
def test_a_gate_with_another_activation_is_not_fused():
    stock, ours = map(first_experts, models("qwen3_moe", "cpu"))
    stock.act_fn = ours.act_fn = torch.nn.GELU()
    arguments = routed_tokens("cpu")
    assert_agree(ours(*arguments), stock(*arguments))


@torch.no_grad()
def test_the_fused_experts_compile_as_one_graph():
    stock, ours = map(first_experts, models("qwen3_moe", "cpu"))
    arguments = routed_tokens("cpu")
    assert_agree(torch.compile(ours, fullgraph=True)(*arguments), stock(*arguments))
    assert uses_swiglu_epilogue()


@pytest.mark.usefixtures("untimed")
def test_under_batch_invariance_training_has_the_bits_of_inference(device, monkeypatch):
    monkeypatch.setenv("GEMMTUNE_BATCH_INVARIANT", "1")
    ours, arguments = (
        first_experts(models("qwen3_moe", device)[1]).to(BF16),
        routed_tokens(device, BF16),
    )
    in_training = ours(*arguments)
    with torch.no_grad():
        assert torch.equal(ours(*arguments), in_training)


@pytest.mark.usefixtures("nan_in_new_memory")
def test_a_choice_of_another_ranks_expert_adds_nothing(device):
    stock, ours = map(first_experts, models("gpt_oss", device))
    hidden, index, weights = routed_tokens(device)
    is_remote = index % 3 == 0
    local_weights = weights.masked_fill(is_remote, 0)
    got = ours(hidden, index.masked_fill(is_remote, EXPERTS), local_weights)
    want = stock(hidden, index, local_weights)
    assert_agree(got, want)
    mine, theirs = (
        torch.autograd.grad(y.sum(), [hidden, weights, *module.parameters()], retain_graph=True)
        for y, module in ((got, ours), (want, stock))
    )
    for pair in zip(mine, theirs, strict=True):
        assert_agree(*pair)


@needs_gpu
@torch.no_grad()
def test_one_graph_of_the_experts_serves_any_routing():
    stock, ours = (first_experts(model).to(BF16) for model in models("qwen3_moe", "cuda"))
    known, new = routed_tokens("cuda", BF16), routed_tokens("cuda", BF16)
    ours(*known)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = ours(*known)
    for captured, value in zip(known, new, strict=True):
        captured.copy_(value)
    graph.replay()
    assert_agree(got, stock(*new), 0.02)
    assert not fallbacks
