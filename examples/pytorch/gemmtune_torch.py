"""gemmtune's GEMMs for PyTorch tensors. This is an example: copy it, as it may change.

tuner = Tuner("cuda")
tuner.swap(model)  # each nn.Linear now runs tuned kernels, forwards and backwards
print(tuner.fallbacks)  # counts the calls that fell back to PyTorch's kernels, by reason
"""

import math
from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gemmtune_c import Engine, Inputs, Unsupported, layout, refuse_fallback

TYPES = {torch.bfloat16: "bf16", torch.float16: "f16", torch.float32: "f32"}


def cuts_to_tf32(t: Tensor) -> bool:
    """Reports whether PyTorch's settings allow this tensor to be multiplied in TF32."""
    return (
        t.dtype == torch.float32
        and t.is_cuda
        and torch.backends.cuda.matmul.fp32_precision == "tf32"
    )


def transforming() -> bool:
    """Reports whether PyTorch is tracing or transforming the code, and so must see each kernel."""
    return bool(
        torch._C._is_tracing()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )


def shape_key(a: Tensor, b: Tensor, bias: Tensor | None) -> str:
    """Returns the shape string that gemmtune_dispatch takes for a @ b + bias."""
    if a.dim() not in (2, 3) or b.dim() != a.dim() or a.shape[:-2] != b.shape[:-2]:
        raise Unsupported("dimensions")
    (m, k), (depth, n) = a.shape[-2:], b.shape[-2:]
    if depth != k or a.numel() == 0 or b.numel() == 0:
        raise Unsupported("dimensions")
    if a.dtype not in TYPES or any(t is not None and t.dtype != a.dtype for t in (b, bias)):
        raise Unsupported("type")
    cut = cuts_to_tf32(a)
    (trans_a, lda), (trans_b, ldb) = layout(a), layout(b)
    key = f"{m}x{n}x{k}:{'tf32' if cut else TYPES[a.dtype]}:{trans_a}{trans_b}:lda={lda}:ldb={ldb}"
    if a.dim() == 3:
        stride_a, stride_b = (t.stride(0) or "broadcast" for t in (a, b))
        key += f":batch={len(a)}:stride_a={stride_a}:stride_b={stride_b}"
    if bias is not None:
        if bias.shape != (n,) or not bias.is_contiguous():
            raise Unsupported("bias")
        key += ":epilogue=bias"
    return key


class Tuner:
    """An engine for one device. A new shape is tuned when it is first met, which takes a moment.

    With exact=False, a shape may borrow the decision of a similar shape instead of being tuned.
    That suits sizes that keep changing.

    on_miss is the policy for a new shape, and defaults to $GEMMTUNE_ON_MISS. Under "background" the
    shape runs an untuned kernel at once, and changes to the winner after the GPU has been idle.
    """

    def __init__(
        self, device: torch.device | str = "cuda", *, exact: bool = True, on_miss: str = ""
    ) -> None:
        self.device = torch.empty(0, device=device).device
        self.fallbacks: Counter[str] = Counter()
        self._engine = Engine(self.device, exact=exact, on_miss=on_miss)

    def __deepcopy__(self, memo: object) -> "Tuner":
        return self  # so that copies of a swapped model share the engine

    def close(self) -> None:
        """Frees the engine. Graphs that were captured with it must not be replayed afterwards."""
        self._engine.close()

    def drain(self, timeout: float = math.inf) -> bool:
        """Tunes the shapes that are queued under "background", for at most timeout seconds.

        Returns whether none is left. Each shape that has been tuned uses its winner from now on.
        """
        return self._engine.drain(timeout)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """Returns torch.matmul(a, b). If a gradient is needed, it falls back to PyTorch."""
        a, b = self._autocast(a), self._autocast(b)
        try:
            if torch.is_grad_enabled() and (a.requires_grad or b.requires_grad):
                raise Unsupported("gradient")
            return self._multiply(a, b, None)
        except Unsupported as reason:
            self._count_fallback(a, b, "torch.matmul", str(reason))
            return torch.matmul(a, b)

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """Returns functional.linear(x, weight, bias), with tuned kernels for its gradients too."""
        x, weight = self._autocast(x), self._autocast(weight)
        bias = None if bias is None else self._autocast(bias)
        try:
            self._require_plain(x, weight, bias)
            if weight.dim() != 2 or x.dim() == 0 or x.numel() == 0:
                raise Unsupported("dimensions")
            y: Tensor = _Linear.apply(self, x.reshape(-1, x.shape[-1]), weight, bias)
            return y.view(*x.shape[:-1], len(weight))
        except Unsupported as reason:
            self._count_fallback(x, weight, "torch.nn.functional.linear", str(reason))
            return functional.linear(x, weight, bias)

    def swap(self, model: nn.Module) -> int:
        """Makes each nn.Linear of a model use this tuner, and returns how many there are.

        The modules keep their parameters, names and hooks. A subclass is left alone.
        """
        layers = [m for m in model.modules() if type(m) in (nn.Linear, TunedLinear)]
        for layer in layers:
            layer.__class__ = TunedLinear
            vars(layer)["tuner"] = self
        return len(layers)

    def descriptions(self) -> list[str]:
        """Returns a line for each shape seen so far, with its winner and the decision's source."""
        return self._engine.descriptions()

    def _count_fallback(self, a: Tensor, b: Tensor, name: str, reason: str) -> None:
        if self._engine.batch_invariant:
            refuse_fallback(a, b, name, reason)
        self.fallbacks[reason] += 1

    def _autocast(self, t: Tensor) -> Tensor:
        kind = self.device.type
        if torch.is_autocast_enabled(kind) and t.dtype in TYPES and t.device.type == kind:
            return t.to(torch.get_autocast_dtype(kind))
        return t

    def _require_plain(self, *tensors: Tensor | None) -> None:
        if transforming():
            raise Unsupported("a trace or a transform")
        for t in tensors:
            if t is None:
                continue
            ordinary = type(t) in (Tensor, nn.Parameter) and t.layout == torch.strided
            if not ordinary or t.is_nested or t.is_neg():
                raise Unsupported("kind of tensor")
            if t.device != self.device:
                raise Unsupported("device")

    def _multiply(self, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
        self._require_plain(a, b, bias)
        if self._engine.batch_invariant:
            a = a.contiguous()  # one row counts as row-major, so any number of rows must be
        return self._engine.multiply(
            Inputs(a, b, bias), a.dtype, lambda: shape_key(a, b, bias), tf32=cuts_to_tf32(a)
        )


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tuner: Tuner, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.tuner = tuner
        _, needs_x, needs_weight, _ = ctx.needs_input_grad
        ctx.save_for_backward(x if needs_weight else None, weight if needs_x else None)
        return tuner._multiply(x, weight.t(), bias)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        _, needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        dy = dy.contiguous()  # the gradient of a sum is broadcast, so its strides are zero
        return (
            None,
            ctx.tuner.matmul(dy, weight) if needs_x else None,
            ctx.tuner.matmul(dy.t(), x) if needs_weight else None,
            dy.sum(0) if needs_bias else None,
        )


class TunedLinear(nn.Linear):
    """An nn.Linear that runs through a Tuner. Tuner.swap gives a layer this class."""

    tuner: Tuner

    def forward(self, input: Tensor) -> Tensor:
        return self.tuner.linear(input, self.weight, self.bias)
