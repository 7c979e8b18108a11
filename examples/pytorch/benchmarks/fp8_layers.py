"""Times the linear layers of Llama 3.1 8B in FP8, replayed from a CUDA graph."""

import pkgutil
import statistics
from collections.abc import Callable

import torch
from torch import Tensor

from report import Report, new_parser, positive, seconds_of

# The outputs and inputs of a block's layers: QKV, the attention's output, gate and up, and down.
FULL = ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336))
TINY = ((48, 32), (32, 48))
FP8 = torch.float8_e4m3fn
REPLAYS = 20


def random_fp8(rows: int, cols: int, scaling: str, device: str) -> tuple[Tensor, Tensor]:
    """Returns a matrix whose rows have a norm near 1, as FP8 values and their scales."""
    values = torch.randn(rows, cols, dtype=torch.bfloat16, device=device).to(FP8)
    scales = torch.rand(rows if scaling == "row" else 1, 1, device=device) + 0.5
    return values, scales / cols**0.5


def time_capture(model: Callable[[], list[Tensor]]) -> tuple[float, list[Tensor]]:
    """Captures the model anew, and returns the seconds of a replay and the replay's outputs."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = model()

    def replay() -> None:
        for _ in range(REPLAYS):
            graph.replay()
        torch.cuda.synchronize()

    replay()
    return statistics.median(seconds_of(replay) for _ in range(5)) / REPLAYS, outputs


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--layers", type=positive, default=32, help="blocks of linear layers")
    parser.add_argument("--tokens", type=positive, default=16, help="rows of each input")
    parser.add_argument("--scales", choices=["row", "tensor"], default="row", help="of A and B")
    parser.add_argument("--captures", type=positive, default=5, help="graphs that are timed")
    parser.add_argument(
        "--operator", type=pkgutil.resolve_name, default="torch:_scaled_mm", help="as MODULE:NAME"
    )
    args = parser.parse_args()

    torch.manual_seed(0)
    device, sizes = ("cpu", TINY) if args.tiny else ("cuda", FULL)
    # The layers do not feed each other, so the time is that of the GEMMs alone.
    inputs = {k: random_fp8(args.tokens, k, args.scales, device) for _, k in sizes}
    weights = [random_fp8(n, k, args.scales, device) for n, k in sizes * args.layers]

    def model() -> list[Tensor]:
        outputs = []
        for weight, scales in weights:
            x, x_scales = inputs[weight.shape[1]]
            y = args.operator(x, weight.t(), x_scales, scales.t(), out_dtype=torch.bfloat16)
            outputs.append(y)
        return outputs

    outputs, times = model(), []
    # The same graph can run at a different speed after each capture.
    for _ in range(args.captures):
        seconds, outputs = (seconds_of(model), outputs) if args.tiny else time_capture(model)
        times.append(seconds)

    report = Report(tolerance=torch.finfo(torch.bfloat16).eps)
    report.seconds["a step, median capture"] = statistics.median(times)
    report.seconds["a step, fastest capture"] = min(times)
    report.seconds["a step, slowest capture"] = max(times)
    for (n, k), y in zip(sizes, outputs[-len(sizes) :], strict=True):
        report.results[f"output of {n}x{k}"] = y[:, :: max(1, n // 32)].flatten().tolist()
    report.print()


if __name__ == "__main__":
    main()
