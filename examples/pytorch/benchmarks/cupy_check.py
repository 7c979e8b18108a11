"""Checks CuPy's matrix products against FP64, and exits with status 1 if one is wrong."""

import importlib
import itertools
import sys

import numpy as np

from report import Report, new_parser

# The batch, M, N and K of a decoding step, of unaligned rows, of a batch and of a small odd call.
FULL = ((1, 16, 4096, 4096), (1, 1000, 1001, 515), (8, 128, 256, 192), (1, 7, 5, 9))
TINY = ((2, 8, 16, 24), (1, 7, 5, 9))
# The largest ‖error‖/‖result‖. F16 rounds the result once, and FP32 must not be cut to TF32.
TOLERANCES = {"float16": 1e-3, "float32": 1e-5}


def main() -> int:
    args = new_parser(__doc__).parse_args()
    library = importlib.import_module("numpy" if args.tiny else "cupy")
    generator, report, wrong = np.random.default_rng(0), Report(tolerance=2e-3), 0

    cases = itertools.product(TINY if args.tiny else FULL, TOLERANCES, ["nn", "nt"])
    for (batch, m, n, k), dtype, layout in cases:
        batch_size = (batch,) if batch > 1 else ()
        a = generator.standard_normal((*batch_size, m, k)).astype(dtype)
        b = generator.standard_normal((*batch_size, n, k)).astype(dtype).swapaxes(-1, -2)
        if layout == "nn":
            b = np.ascontiguousarray(b)
        product = library.asarray(a) @ library.asarray(b)
        got = product if args.tiny else product.get()

        exact = a.astype(np.float64) @ b.astype(np.float64)
        error = np.linalg.norm(got - exact) / np.linalg.norm(exact)
        name = f"{batch} of {m}x{n}x{k} {dtype} {layout}"
        report.results[name] = got.ravel()[:64].tolist()
        if not error <= TOLERANCES[dtype]:
            print(f"{name}: the error is {error:.1e} of the result", file=sys.stderr)
            wrong += 1

    report.print()
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
