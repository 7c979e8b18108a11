"""Trains Hugging Face's GPT-2 in BF16 over FP32 weights, fed by a DataLoader's workers."""

import itertools
import statistics
import time

import torch
from torch.utils.data import DataLoader, TensorDataset
from transformers import GPT2Config, GPT2LMHeadModel

from report import Report, new_parser, positive

TINY = {"vocab_size": 101, "n_positions": 16, "n_embd": 32, "n_head": 2}
TINY |= {"bos_token_id": 100, "eos_token_id": 100}


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--layers", type=positive, default=12, help="the model's depth")
    parser.add_argument("--batch", type=positive, default=16, help="sequences in a step")
    parser.add_argument("--steps", type=positive, default=15, help="in each of the two epochs")
    args = parser.parse_args()

    device = torch.device("cpu" if args.tiny else "cuda")
    config = GPT2Config(n_layer=args.layers, use_cache=False, **(TINY if args.tiny else {}))
    torch.manual_seed(0)
    with device:
        model = GPT2LMHeadModel(config).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    # The tokens follow Zipf's law, so that the model has something to learn.
    odds = 1 / torch.arange(1, config.vocab_size + 1)
    text = torch.multinomial(odds, args.steps * args.batch * config.n_positions, replacement=True)
    dataset = TensorDataset(text.view(-1, config.n_positions))
    loader = DataLoader(dataset, args.batch, num_workers=2, pin_memory=not args.tiny)

    # Each epoch starts new workers, so the second starts them in a process that has run GEMMs.
    losses, step_ends = [], []
    for (tokens,) in itertools.chain(loader, loader):
        tokens = tokens.to(device)
        with torch.autocast(device.type, torch.bfloat16):
            loss = model(tokens, labels=tokens).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())  # waits for the GPU
        step_ends.append(time.perf_counter())
        print(f"step {len(losses)}: loss {losses[-1]:.4f}")

    # The first epoch is the warm-up.
    times = [end - start for start, end in itertools.pairwise(step_ends[args.steps - 1 :])]
    seconds = {"a training step": statistics.median(times)}
    Report(seconds, results={"losses": losses}, tolerance=1e-3).print()


if __name__ == "__main__":
    main()
