"""The operators under GEMMTUNE_BATCH_INVARIANT, on the host device and on the GPU."""

import pytest
import torch
from operators import BF16, E4M3, offsets, random_operand

import gemmtune.torch
from gemmtune import _c
from gemmtune.torch import fallbacks, grouped_mm, linear, scaled_grouped_mm, scaled_mm

pytestmark = pytest.mark.usefixtures("fresh_engines", "untimed")
ROWS, N, K = 70, 256, 1024


@pytest.fixture(autouse=True)
def batch_invariant(monkeypatch):
    monkeypatch.setenv("GEMMTUNE_BATCH_INVARIANT", "1")


def check_rows_keep_their_bits(layer):
    """layer takes a slice of the rows. Its shapes must also differ in nothing but M."""
    known = len(gemmtune.torch.descriptions())
    whole = layer(slice(0, ROWS))
    for rows in (slice(3, 4), slice(5, 7), slice(ROWS - 19, ROWS)):
        assert torch.equal(layer(rows), whole[rows])
    shapes = [line.split()[0] for line in gemmtune.torch.descriptions()[known:]]
    assert len({shape.partition("x")[2] for shape in shapes}) <= 1


@pytest.mark.parametrize("epilogue", [None, "silu", "swiglu"])
def test_linear_keeps_a_rows_bits_for_any_strides(device, epilogue):
    x, weight, residual = (
        torch.randn(size, dtype=BF16, device=device) for size in [(ROWS, K), (N, K), (ROWS, N)]
    )
    unaligned = torch.nn.functional.pad(x, (1, 2))[:, 1:-2]
    for input in (x.T.contiguous().T, unaligned, x):

        def layer(rows, input=input):
            added = None if epilogue == "swiglu" else residual[rows]
            return linear(input[rows], weight, epilogue=epilogue, residual=added)

        check_rows_keep_their_bits(layer)


def test_grouped_mm_keeps_a_rows_bits(device):
    x = torch.randn(ROWS, K, dtype=BF16, device=device)
    weights = torch.randn(2, N, K, dtype=BF16, device=device)

    def layer(rows):
        ends = [min(max(end, rows.start), rows.stop) - rows.start for end in (6, ROWS)]
        return grouped_mm(x[rows], weights.mT, offsets(ends, device), epilogue="swiglu")

    check_rows_keep_their_bits(layer)


@pytest.mark.parametrize("scalings", [("row", "tensor"), ("tensor", "row")], ids="-".join)
def test_one_row_does_not_change_how_scales_are_read(device, scalings):
    x, x_scales, _ = random_operand(ROWS, K, scalings[0], E4M3, device)
    weight, weight_scales, _ = random_operand(N, K, scalings[1], E4M3, device)

    def scales_of(rows):
        return x_scales[rows] if scalings[0] == "row" else x_scales

    def dense(rows):
        return scaled_mm(x[rows], weight.T, scales_of(rows), weight_scales.T, out_dtype=BF16)

    def grouped(rows):
        ends = offsets([rows.stop - rows.start], device)
        return scaled_grouped_mm(
            x[rows], weight.T[None], scales_of(rows)[:, 0], weight_scales.T, ends
        )

    check_rows_keep_their_bits(dense)
    check_rows_keep_their_bits(grouped)


def test_a_call_that_would_go_to_pytorch_is_an_error_that_names_the_cause(monkeypatch):
    def check(reason, function, *arguments):
        with pytest.raises(RuntimeError, match=f"GEMMTUNE_BATCH_INVARIANT.*Its reason: {reason}"):
            function(*arguments)

    monkeypatch.setenv("GEMMTUNE_ON_MISS", "fail")
    x, one = torch.ones(16, 16), torch.ones(())
    with monkeypatch.context() as capture:  # no engine is open yet
        capture.setattr(_c, "capturing", lambda _: True)
        check("a new shape during graph capture", linear, x, x)
    check("not tuned", linear, x, x)
    check("type", linear, x.double(), x.double())
    check("no offs", grouped_mm, x[None], x[None])
    check("out_dtype", scaled_mm, x.to(E4M3), x.to(E4M3).T, one, one)
    monkeypatch.delenv("GEMMTUNE_BATCH_INVARIANT")  # the open engine has kept the setting
    check("not tuned", linear, x, x)
    assert not fallbacks


def test_an_empty_batch_has_no_bits_to_keep():
    assert linear(torch.ones(0, K), torch.ones(N, K)).shape == (0, N)
