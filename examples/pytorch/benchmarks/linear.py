"""Times the host's work in launching a linear layer for one token."""

import statistics

import torch

from report import Report, new_parser, positive, seconds_of

# A burst fits in the driver's queue of launches, so the host does not wait for the GPU within one.
CALLS_IN_BURST = 100


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--bursts", type=positive, default=200, help="bursts that are timed")
    args = parser.parse_args()

    torch.manual_seed(0)
    device, width = ("cpu", 32) if args.tiny else ("cuda", 4096)
    x = torch.randn(1, width, dtype=torch.bfloat16, device=device)
    weight = torch.randn(width, width, dtype=torch.bfloat16, device=device)

    def burst() -> None:
        for _ in range(CALLS_IN_BURST):
            torch.nn.functional.linear(x, weight)

    times = []
    for _ in range(args.bursts):
        times.append(seconds_of(burst) / CALLS_IN_BURST)
        if not args.tiny:
            torch.cuda.synchronize()

    report = Report(tolerance=torch.finfo(torch.bfloat16).eps)
    # compare.py prints milliseconds, so its figure is also the microseconds of one call.
    report.seconds["1000 calls"] = 1000 * statistics.median(times)
    report.results["output"] = torch.nn.functional.linear(x, weight).flatten().tolist()
    report.print()


if __name__ == "__main__":
    main()
