"""A derivative that the operators lack must be an error, and never zero."""

import pytest
import torch
from operators import offsets
from torch.autograd import forward_ad
from torch.testing import assert_close

from gemmtune.torch import grouped_mm, linear, scaled_mm

pytestmark = pytest.mark.usefixtures("fresh_engines", "untimed")


def ones(like, *size):
    return torch.ones(*size, device=like.device)


def fp8_product(x):
    a, b = (ones(x, 16, 16).to(torch.float8_e4m3fn) for _ in range(2))
    return scaled_mm(a, b.mT, x.sum(), ones(x, 1), out_dtype=torch.float32)


FUNCTIONS = {
    "input": lambda x: linear(x, ones(x, 8, 8)),
    "residual": lambda x: linear(ones(x, 2, 8), ones(x, 8, 8), residual=x),
    "grouped": lambda x: grouped_mm(x, ones(x, 1, 8, 8), offsets([2], x.device)),
    "scale": fp8_product,
}
each_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)


def with_dual_tensor(function, x):
    with forward_ad.dual_level():
        return function(forward_ad.make_dual(x, x))


def with_jvp(function, x):
    return torch.func.jvp(function, (x,), (x,))


def with_jacfwd(function, x):
    return torch.func.jacfwd(function)(x)


def with_outer_jvp(function, x):
    """Gives the operator a tangent of the outer of two transforms alone."""
    return with_jvp(lambda outer: with_jvp(lambda inner: inner.sum() * function(outer), x), x)


@each_function
@pytest.mark.parametrize("differentiate", [with_dual_tensor, with_jvp, with_jacfwd, with_outer_jvp])
def test_forward_mode_is_refused(device, function, differentiate):
    with pytest.raises(RuntimeError, match="has no forward-mode derivative"):
        differentiate(function, torch.ones(2, 8, device=device))


@each_function
def test_the_gradient_of_torch_func_is_refused(device, function):
    with pytest.raises(RuntimeError, match="torch.func cannot differentiate gemmtune::"):
        torch.func.grad(lambda x: function(x).sum())(torch.ones(2, 8, device=device))


def test_a_constant_call_works_in_forward_mode(device):
    x = torch.ones(2, 8, device=device)
    _, tangent = with_jvp(lambda y: y * linear(x, ones(x, 8, 8)), x)
    assert_close(tangent, 8 * x)
