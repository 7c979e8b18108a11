"""Trains a model of GPT-2 small's size, stock against swapped, and compares results and speed."""

import argparse
import copy
import sys
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from gemmtune_torch import Tuner
from timing import alternate


@dataclass(frozen=True)
class Config:
    vocabulary: int = 50257
    sequence: int = 1024
    width: int = 768
    heads: int = 12
    layers: int = 12


class Block(nn.Module):
    def __init__(self, c: Config) -> None:
        super().__init__()
        self.heads = c.heads
        self.norm = nn.LayerNorm(c.width)
        self.qkv = nn.Linear(c.width, 3 * c.width)
        self.out = nn.Linear(c.width, c.width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(c.width),
            nn.Linear(c.width, 4 * c.width),
            nn.GELU("tanh"),
            nn.Linear(4 * c.width, c.width),
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.norm(x)).chunk(3, -1)
        q, k, v = (t.unflatten(-1, (self.heads, -1)).transpose(1, 2) for t in parts)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x.add(self.mlp(x))


class GPT(nn.Module):
    def __init__(self, c: Config) -> None:
        super().__init__()
        self.tokens = nn.Embedding(c.vocabulary, c.width)
        self.positions = nn.Embedding(c.sequence, c.width)
        self.body = nn.Sequential(*(Block(c) for _ in range(c.layers)), nn.LayerNorm(c.width))
        self.head = nn.Linear(c.width, c.vocabulary, bias=False)
        self.head.weight = self.tokens.weight
        for parameter in self.parameters():
            if parameter.dim() == 2:
                nn.init.normal_(parameter, std=0.02)

    def forward(self, tokens: Tensor) -> Tensor:
        """Returns the loss of predicting each token but the first."""
        logits = self.head(self.body(self.tokens(tokens[:, :-1]) + self.positions.weight))
        return functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


class Trainer:
    """Trains a copy of a model with AdamW, under BF16 autocast unless exact is set."""

    def __init__(self, model: GPT, data: Tensor, tuner: Tuner | None, exact: bool = False) -> None:
        self.model, self.data, self.exact, self.steps = copy.deepcopy(model), data, exact, 0
        if tuner:
            tuner.swap(self.model)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4, fused=True)

    def step(self) -> Tensor:
        """Enqueues one step, and returns its loss and gradient norm without waiting for the GPU."""
        with torch.autocast(self.data.device.type, torch.bfloat16, enabled=not self.exact):
            loss = self.model(self.data[self.steps % len(self.data)])
        loss.backward()
        norm = nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.steps += 1
        return torch.stack([loss.detach(), norm])


def start(c: Config, batch: int, steps: int, device: torch.device) -> tuple[GPT, Tensor]:
    """Returns a new model, and training tokens drawn from a Zipf distribution that it can learn."""
    torch.manual_seed(0)
    with device:
        odds = 1 / torch.arange(1, c.vocabulary + 1)
        tokens = torch.multinomial(odds, steps * batch * (c.sequence + 1), replacement=True)
        return GPT(c), tokens.view(steps, batch, -1)


def agree(tuner: Tuner, c: Config, batch: int, steps: int) -> bool:
    """Reports whether the tuned kernels change a training run by at most twice as much as BF16.

    The effect of BF16 is measured against a run in FP32, which uses TF32 products on a GPU.
    """
    model, data = start(c, batch, steps, tuner.device)

    def history(swapped: bool, exact: bool) -> Tensor:
        torch.backends.cuda.matmul.fp32_precision = "tf32" if exact else "ieee"
        trainer = Trainer(model, data, tuner if swapped else None, exact)
        return torch.stack([trainer.step() for _ in range(steps)])

    exact, stock, swapped = history(False, True), history(False, False), history(True, False)
    noise, change = ((other / stock - 1).abs().amax(0) for other in (exact, swapped))
    for i, name in enumerate(["loss", "gradient norm"]):
        print(
            f"{name}: from {stock[0, i]:.4f} to {stock[-1, i]:.4f} in {steps} steps; swapping "
            f"changes a step's by at most {change[i]:.1e} of itself, and FP32 by {noise[i]:.1e}"
        )
    return bool((change <= 2 * noise).all())


def compare_speed(tuner: Tuner, c: Config, batch: int, rounds: int) -> None:
    model, data = start(c, batch, 8, tuner.device)
    trainers = [Trainer(model, data, None), Trainer(model, data, tuner)]
    for trainer in trainers:
        trainer.step()  # warm-up: tunes the shapes, and creates the optimizer's state
    seconds = alternate([t.step for t in trainers], rounds, calls=4)
    stock, swapped = (batch * c.sequence / s for s in seconds)
    print(
        f"vocabulary {c.vocabulary}, batch {batch}: {stock:,.0f} tokens/s stock, "
        f"{swapped:,.0f} swapped, {swapped / stock:.3f} times"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, nargs="+", default=[16, 20])
    parser.add_argument("--vocabularies", type=int, nargs="+", default=[50257, 50304])
    parser.add_argument("--steps", type=int, default=50, help="over which results are compared")
    parser.add_argument("--rounds", type=int, default=6, help="of timing, each of four steps")
    args = parser.parse_args()
    tuner = Tuner("cuda")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    agreed = agree(tuner, Config(args.vocabularies[0]), args.batches[0], args.steps)
    for vocabulary in args.vocabularies:
        for batch in args.batches:
            compare_speed(tuner, Config(vocabulary), batch, args.rounds)
    print(*tuner.descriptions(), sep="\n")
    print(f"left to PyTorch: {dict(tuner.fallbacks) or 'nothing'}")
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
