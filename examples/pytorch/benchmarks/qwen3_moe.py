"""Times a step of Hugging Face's Qwen3-30B-A3B, with random weights, on stock's experts and ours.

A case is named as in decode-16/graph. It decodes 16 sequences, or prefills one of that many tokens,
in eager mode or replayed from a CUDA graph.
"""

import argparse
import copy
import dataclasses
import functools
import importlib
from typing import Any

import torch
from torch import Tensor

import cases
from report import new_parser, positive
from timing import race

FULL = {"vocab_size": 151936, "hidden_size": 2048, "moe_intermediate_size": 768, "head_dim": 128}
TINY = {"vocab_size": 512, "hidden_size": 64, "moe_intermediate_size": 16, "head_dim": 8}
CONTEXT_TOKENS = 128  # in the cache of each sequence that is decoded
# batched_mm copies an expert's weights for every choice, so more tokens need tens of gigabytes.
MOST_TOKENS_FOR_BATCHED_MM = 128
TOLERANCE = 0.02  # the experts round to BF16 four times, which comes to about 0.005


@dataclasses.dataclass
class Timing:
    seconds: dict[str, float]
    best_stock: str
    logits_difference: float

    def __str__(self) -> str:
        times = ", ".join(
            f"{name} {seconds * 1e3:.3f} ms" for name, seconds in self.seconds.items()
        )
        ratio = self.seconds[self.best_stock] / self.seconds["gemmtune"]
        return (
            f"{times}; {ratio:.3f} times as fast as {self.best_stock}; "
            f"the logits differ by {self.logits_difference:.1e}"
        )


@functools.cache
def build_model(layers: int, tiny: bool) -> Any:
    # This import is slow, so only the worker makes it.
    from transformers import AttentionInterface, AutoModelForCausalLM, Qwen3MoeConfig

    # During a capture, transformers gives "sdpa" an explicit mask, which rules out FlashAttention.
    # It makes no mask for an attention of another name, and these steps need none.
    AttentionInterface.register("unmasked", AttentionInterface()["sdpa"])
    config = Qwen3MoeConfig(
        **(TINY if tiny else FULL),
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=4,
        num_experts=128,
        num_experts_per_tok=8,
        norm_topk_prob=True,
        attn_implementation="unmasked",
    )
    torch.manual_seed(0)
    with torch.device("cpu" if tiny else "cuda"):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


class Step:
    """One forward pass, on a copy of a model that shares its weights and has other experts."""

    def __init__(self, model: Any, implementation: str, tokens: Tensor, cache: Any) -> None:
        self.model = copy.deepcopy(model, {id(p): p for p in model.parameters()})
        self.model.set_experts_implementation(implementation)
        self.tokens, self.cache = tokens, cache
        self.outputs: list[Tensor] = []
        experts = self.model.model.layers[0].mlp.experts
        experts.register_forward_hook(lambda _module, _inputs, output: self.outputs.append(output))

    def __call__(self) -> tuple[Tensor, Tensor]:
        """Returns the last token's logits, and the output of the first layer's experts."""
        # A step replaces the cache's tensors with longer ones, so each step gets its own layers.
        cache = copy.copy(self.cache)
        if cache is not None:
            cache.layers = [copy.copy(layer) for layer in cache.layers]
        output = self.model(self.tokens, past_key_values=cache, use_cache=True, logits_to_keep=1)
        return output.logits, self.outputs.pop()


def difference(got: Tensor, want: Tensor) -> float:
    return float((got.float() - want).norm() / want.float().norm())


@torch.no_grad()
def measure(phase: str, tokens: int, mode: str, args: argparse.Namespace) -> Timing:
    # These are imported in the worker, where the preload library is turned off.
    importlib.import_module("gemmtune.transformers")
    from gemmtune.torch import fallbacks

    model = build_model(args.layers, args.tiny)
    torch.manual_seed(tokens)
    random_tokens = functools.partial(torch.randint, model.config.vocab_size, device=model.device)
    if phase == "decode":
        context = random_tokens((tokens, CONTEXT_TOKENS))
        cache = model(context, use_cache=True, logits_to_keep=1).past_key_values
        new_tokens = random_tokens((tokens, 1))
    else:
        new_tokens, cache = random_tokens((1, tokens)), None

    stock = ["grouped_mm"]
    if tokens <= MOST_TOKENS_FOR_BATCHED_MM:
        stock.append("batched_mm")
    if mode == "eager":
        stock.append("eager")  # its loop over the experts reads the routing on the host
    steps = {
        name: Step(model, name, new_tokens, cache) for name in [*stock, *args.also, "gemmtune"]
    }
    seconds, results = race(steps, args.rounds, in_graphs=mode == "graph")

    if fallbacks:
        raise RuntimeError(f"gemmtune left calls to PyTorch: {dict(fallbacks)}")
    best = min([*stock, *args.also], key=seconds.__getitem__)
    # Rounding changes some choices of the later layers' routers, so the logits may differ by much
    # more than rounding. The first layer's experts get the same input and routing on every side.
    logits_error, experts_error = map(difference, results["gemmtune"], results[best])
    if not experts_error <= TOLERANCE or not results["gemmtune"][0].isfinite().all():
        raise ArithmeticError(
            f"the first layer's experts differ from {best} by {experts_error:.2g}, "
            f"and the logits by {logits_error:.2g}"
        )
    return Timing(seconds, best, logits_error)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--layers", type=positive, default=8, help="of 48; each takes 1.2 GB")
    parser.add_argument("--decode", type=positive, nargs="*", default=[1, 16], help="sequences")
    parser.add_argument("--prefill", type=positive, nargs="*", default=[1024, 8192], help="tokens")
    parser.add_argument(
        "--also", nargs="*", default=[], help="more stock implementations, such as deepgemm"
    )
    cases.add_flags(parser)
    args = parser.parse_args()

    steps = {}
    for mode in ["eager"] if args.tiny else ["graph", "eager"]:
        for phase, sizes in {"decode": args.decode, "prefill": args.prefill}.items():
            for size in sizes:
                tokens = min(size, 16) if args.tiny else size
                steps[f"{phase}-{tokens}/{mode}"] = functools.partial(
                    measure, phase, tokens, mode, args
                )
    cases.exit_if_any_failed(cases.run(steps, args))


if __name__ == "__main__":
    main()
