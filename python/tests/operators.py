"""Data and checks that the tests of the operators share."""

import math

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
E4M3, E5M2, BF16 = torch.float8_e4m3fn, torch.float8_e5m2, torch.bfloat16
SCALINGS = [("tensor", "tensor"), ("row", "row"), ("1x128", "128x128")]
each_scaling = pytest.mark.parametrize("scalings", SCALINGS, ids="-".join)


def random_operand(rows, k, scaling, dtype, device):
    """Returns FP8 values that fill their range, their scales, and the product of the two."""
    blocks = {"tensor": (rows, k), "row": (1, k), "1x128": (1, 128), "128x128": (128, 128)}
    height, width = blocks[scaling]
    largest = torch.finfo(dtype).max
    values = (torch.randn(rows, k) * largest / 4).clamp(-largest, largest).to(dtype)
    scales = (torch.rand(math.ceil(rows / height), math.ceil(k / width)) + 0.5) / largest
    spread = scales.repeat_interleave(height, 0).repeat_interleave(width, 1)[:rows, :k]
    return values.to(device), scales.to(device), (values.double() * spread).to(device)


def assert_near(got, exact):
    assert_close(got.double(), exact.double(), rtol=2**-7, atol=2**-7 * exact.std().item())


def activated(z, epilogue):
    """Applies an epilogue as a model's own code would."""
    if epilogue == "swiglu":
        gate, up = z.chunk(2, -1)
        return functional.silu(gate) * up
    if epilogue == "gelu":
        return functional.gelu(z, approximate="tanh")
    return z if epilogue is None else getattr(functional, epilogue)(z)


def assert_near_in_norm(got, exact, tolerance=2**-6):
    """Checks a result that may have been rounded several times, as around an activation."""
    assert got.shape == exact.shape
    assert (got.double() - exact).norm() <= tolerance * exact.norm()


def rows_of_groups(ends):
    return [slice(start, end) for start, end in zip([0, *ends[:-1]], ends, strict=True)]


def offsets(ends, device):
    return torch.tensor(ends, dtype=torch.int32, device=device)
