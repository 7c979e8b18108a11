"""Times Hugging Face's generate on Llama 3.1 8B, with random weights."""

import argparse
import functools
import math
import random
import statistics
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, CompileConfig, LlamaConfig

from report import Report, current_round, new_parser, positive, seconds_of

FULL = {"vocab_size": 128256, "hidden_size": 4096, "intermediate_size": 14336}
TINY = {"vocab_size": 512, "hidden_size": 128, "intermediate_size": 192}
COMPILE_MODES = ("default", "reduce-overhead")
PROMPT_TOKENS = 128
NEW_PROMPT_LENGTHS = range(17, 400)  # short, so that a stall is not lost in the GPU's own time
NEW_PROMPTS = 32


def build_model(layers: int, tiny: bool) -> Any:
    config = LlamaConfig(
        **(TINY if tiny else FULL),
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
        rms_norm_eps=1e-5,
        eos_token_id=None,  # so that every run generates as many tokens
    )
    torch.manual_seed(0)
    with torch.device("cpu" if tiny else "cuda"):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def random_prompt(model: Any, batch: int, tokens: int) -> Tensor:
    generator = torch.Generator().manual_seed(tokens)
    prompt = torch.randint(model.config.vocab_size, (batch, tokens), generator=generator)
    return prompt.to(model.device)


def generate(model: Any, prompt: Tensor, tokens: int, **options: object) -> Any:
    output = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=tokens,
        return_dict_in_generate=True,
        **options,
    )
    output.sequences.cpu()  # waits for the GPU
    return output


def options_of(mode: str) -> dict[str, object]:
    if mode == "eager":
        return {}
    if mode == "static":
        return {"cache_implementation": "static", "disable_compile": True}
    config = CompileConfig(mode=mode)
    config._compile_all_devices = True  # generate would not compile on the CPU otherwise
    return {"cache_implementation": "static", "compile_config": config}


def time_decoding(model: Any, mode: str, args: argparse.Namespace, report: Report) -> None:
    torch.compiler.reset()
    counters = torch._dynamo.utils.counters
    counters.clear()
    prompt = random_prompt(model, args.batch, PROMPT_TOKENS)
    run = functools.partial(generate, model, prompt, args.tokens, **options_of(mode))

    run()  # compiles, and captures any graph
    times = [seconds_of(run) for _ in range(args.repeats)]
    report.seconds[f"{mode}, a token"] = statistics.median(times) / args.tokens

    # Rounding can change which token wins, so the check forces the same tokens on every run.
    logits = run(output_logits=True, prefix_allowed_tokens_fn=lambda *_: [1]).logits
    report.results[f"{mode}, last logits"] = logits[-1][0, :512].tolist()
    if mode in COMPILE_MODES:
        if not counters["stats"]["unique_graphs"]:
            raise SystemExit(f"generate did not compile the model in the mode {mode}")
        report.counts[f"{mode}, graph breaks"] = sum(counters["graph_break"].values())
        report.counts[f"{mode}, skipped CUDA graphs"] = counters["inductor"]["cudagraph_skips"]


def new_prompt_lengths() -> list[int]:
    """Returns lengths that every measured run shares, and that the run that tunes never sees."""
    unseen = [length for length in NEW_PROMPT_LENGTHS if length != PROMPT_TOKENS]
    lengths = random.Random(0).sample(unseen, 2 * NEW_PROMPTS)
    return lengths[:NEW_PROMPTS] if current_round() == 0 else lengths[NEW_PROMPTS:]


def time_first_split_k(model: Any, report: Report) -> None:
    """Times the stall that cuBLAS has once a process, at its first GEMM with few rows and a long K.

    Stock has had it by now. Under 'tune exec' such GEMMs have been served, so it is still to come,
    and would count against whichever prompt came next. No run has tuned these shapes.
    """
    weight = model.model.layers[0].mlp.down_proj.weight.detach()
    outputs = len(weight) * (3 if current_round() else 2) // 4
    for rows in (24, 48, 96):
        x = weight.new_ones(rows, weight.shape[1])
        name = f"cuBLAS's start-up, {rows} x {outputs}"
        report.seconds[name] = seconds_of(functools.partial(multiply, x, weight[:outputs]))


def multiply(x: Tensor, weight: Tensor) -> None:
    torch.nn.functional.linear(x, weight).cpu()  # waits for the GPU


def time_first_tokens(model: Any, report: Report) -> None:
    """Times prompts of lengths that this process has not seen.

    A length is new only once in a process, so its one sample is noisy. Each length is reported
    apart, and its median over the rounds tells a stall that recurs from the host's noise.
    """
    for length in (NEW_PROMPT_LENGTHS.start - 1, NEW_PROMPT_LENGTHS.stop):
        generate(model, random_prompt(model, 1, length), 1)  # pays for what happens only once
    time_first_split_k(model, report)
    for length in new_prompt_lengths():
        run = functools.partial(generate, model, random_prompt(model, 1, length), 1)
        report.seconds[f"first token, after {length} tokens"] = seconds_of(run)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument(
        "--modes",
        nargs="+",
        choices=["eager", "static", *COMPILE_MODES, "first-token"],
        default=["eager", "static", "first-token"],
        help="what to time; default and reduce-overhead are modes of torch.compile",
    )
    parser.add_argument("--layers", type=positive, default=32, help="fewer compile sooner")
    parser.add_argument("--batch", type=positive, default=1, help="sequences decoded together")
    parser.add_argument("--tokens", type=positive, default=48, help="generated in each call")
    parser.add_argument("--repeats", type=positive, default=3, help="timed calls in each mode")
    args = parser.parse_args()

    model = build_model(args.layers, args.tiny)
    # Each layer rounds about ten times, and the errors add like a random walk.
    report = Report(tolerance=torch.finfo(torch.bfloat16).eps * math.sqrt(10 * args.layers) / 2)
    for mode in args.modes:
        if mode == "first-token":
            time_first_tokens(model, report)
        else:
            time_decoding(model, mode, args, report)
    report.print()


if __name__ == "__main__":
    main()
