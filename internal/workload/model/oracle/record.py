"""Records what transformers makes of some configurations, for the Go tests to compare with.

Each model is built on the meta device, so it needs no memory. scripts/record-models runs this.
"""

import argparse
import collections
import copy
import dataclasses
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.overrides import TorchFunctionMode
from transformers.core_model_loading import revert_weight_conversion

from configs import KNOWN, UNKNOWN, Config

PACKAGE = Path(__file__).parent.parent
TOKENS = 5
TYPE_NAMES = {torch.bfloat16: "bf16", torch.float32: "f32"}


class WeightGemms(TorchFunctionMode):
    """Counts the GEMMs that multiply by a model's weights, under gemmtune's keys for shapes."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: collections.Counter[str] = collections.Counter()

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is Tensor.__bool__ and args[0].is_meta:
            return False  # transformers asks whether it may skip a mask, but there are no values
        if func is torch.nn.functional.linear:
            self.count(args[0], args[1].mT, has_bias=len(args) > 2 and args[2] is not None)
        elif func is torch.addmm:
            self.count(args[1], args[2], has_bias=True)
        elif func is torch._grouped_mm:
            self.count(args[0], args[1], suffix=f":groups={len(args[1])}")
        elif func is torch.bmm and isinstance(args[1], torch.nn.Parameter):
            self.count(args[0][0], args[1], suffix=f":batch={len(args[1])}")
        return func(*args, **(kwargs or {}))

    def count(self, a: Tensor, b: Tensor, has_bias: bool = False, suffix: str = "") -> None:
        k, n = b.shape[-2:]
        layout = "nt" if b.stride(-2) == 1 else "nn"
        epilogue = ":epilogue=bias" if has_bias else ""
        key = f"{a.numel() // k}x{n}x{k}:{TYPE_NAMES[b.dtype]}:{layout}{suffix}{epilogue}"
        self.counts[key] += 1


def forward_gemms(model: Any) -> dict[str, int]:
    """Returns the GEMMs of one pass over TOKENS tokens."""
    ids = torch.zeros(1, TOKENS, dtype=torch.long)
    inputs: dict[str, Any] = {"input_ids": ids}
    if model.main_input_name == "input_features":
        frames = 2 * model.config.max_source_positions
        clip = torch.zeros(1, model.config.num_mel_bins, frames, dtype=model.dtype)
        inputs = {"input_features": clip}
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = ids

    if getattr(model, "pooler", None) is not None:
        model.pooler = None  # gemmtune leaves it out, because it runs on one token of a sequence
    with torch.no_grad(), WeightGemms() as gemms:
        model.eval()(**inputs)
    return dict(sorted(gemms.counts.items()))


def saved_tensors(model: Any) -> dict[str, str]:
    """Returns the type and shape of each tensor that save_pretrained would write.

    Names that differ only in a number are one entry, such as layers.{0,1}.mlp.up_proj.weight.
    """
    state = model.state_dict()
    untied = {name: t for name, t in state.items() if name not in model.all_tied_weights_keys}
    tensors = {}
    for name, tensor in revert_weight_conversion(model, untied).items():
        sizes = [str(size) for size in tensor.shape]
        tensors[name] = " ".join([TYPE_NAMES.get(tensor.dtype, "i64").upper(), *sizes])

    # The first round folds the numbers of the experts, and the second those of the blocks.
    for _ in range(2):
        numbers = collections.defaultdict(list)
        for name, tensor in tensors.items():
            match = re.fullmatch(r"(.*\.)(\d+)(\..*)", name)
            before, number, after = match.groups() if match else (name, "", "")
            numbers[before, after, tensor].append(number)
        tensors = {
            before + (f"{{{','.join(listed)}}}" if any(listed) else "") + after: tensor
            for (before, after, tensor), listed in numbers.items()
        }
    return dict(sorted(tensors.items()))


def record(config: Config) -> dict[str, Any]:
    """Returns a configuration, as given and as transformers saves it, its GEMMs and its tensors."""
    model_class = getattr(transformers, config["architectures"][0])
    parsed = model_class.config_class.from_dict(copy.deepcopy(config))
    saved = json.loads(parsed.to_json_string())
    with torch.device("meta"):
        model = model_class._from_config(parsed, dtype=torch.bfloat16)
        gemms = forward_gemms(model)
        tensors = saved_tensors(model)
    return {"config": config, "saved": saved, "gemms": gemms, "tensors": tensors}


def whole_config(case: str, config: Config) -> Config:
    """Adds the class and the model_type to the configuration of a case."""
    class_name = case.split()[0]
    model_type = getattr(transformers, class_name).config_class.model_type
    return {"architectures": [class_name], "model_type": model_type, **config}


def family_defaults(model_type: str) -> dict[str, Any]:
    """Returns the default sizes and flags of a model_type, and the other names of its keys."""
    config_class = type(transformers.CONFIG_MAPPING[model_type]().get_text_config())
    common = {field.name for field in dataclasses.fields(transformers.PreTrainedConfig)}
    values = {
        field.name: field.default
        for field in dataclasses.fields(config_class)
        if isinstance(field.default, int) and field.default > 0
        if field.name not in common and not re.search("token_id|position_emb|cache", field.name)
    }
    return {"values": values, "aliases": config_class.attribute_map}


def text_model_types(families: set[str]) -> dict[str, str]:
    """Returns the family that each multimodal model gives to a text_config with no model_type."""
    types = {}
    for outer_type, config_class in transformers.CONFIG_MAPPING.items():
        if "text_config" not in config_class.sub_configs:
            continue
        try:
            text_config = config_class(text_config={}).text_config
        except Exception:  # this model has no default, or needs a package that is not installed
            continue
        if text_config.model_type not in families:
            continue
        # A model that also replaces the family's default sizes would be misread, so it is left out.
        usual = family_defaults(text_config.model_type)["values"]
        own = text_config.to_dict()
        if all(own.get(key, size) == size for key, size in usual.items() if size is not True):
            types[outer_type] = text_config.model_type
    return dict(sorted(types.items()))


def defaults(recordings: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Returns the contents of defaults.json, for the families of some recordings."""
    families = set()
    for recording in recordings.values():
        is_nested = "text_config" in recording["config"]
        config = recording["saved"]["text_config"] if is_nested else recording["config"]
        families.add(config["model_type"])
    return {
        "families": {name: family_defaults(name) for name in sorted(families)},
        "textModelTypes": text_model_types(families),
    }


def write(path: Path, sections: dict[str, dict[str, Any]]) -> None:
    """Writes JSON with a line for each member of each section, so that a change is easy to find."""
    blocks = []
    for title, members in sections.items():
        lines = [f"    {json.dumps(key)}: {json.dumps(value)}" for key, value in members.items()]
        blocks.append(f"  {json.dumps(title)}: {{\n" + ",\n".join(lines) + "\n  }")
    path.write_text("{\n" + ",\n".join(blocks) + "\n}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, help="where to record the given files")
    parser.add_argument(
        "configs", nargs="*", type=Path, help="files to record instead of configs.py"
    )
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()

    if args.output:
        recordings = {path.name: record(json.loads(path.read_text())) for path in args.configs}
        for recording in recordings.values():
            # Python reads and writes Infinity, which Go's decoder refuses.
            text = json.dumps(recording["config"])
            recording["config"] = json.loads(text, parse_constant=str)
        write(args.output, recordings)
        return

    known = {case: record(whole_config(case, config)) for case, config in KNOWN.items()}
    unknown = {case: record(whole_config(case, config)) for case, config in UNKNOWN.items()}
    write(PACKAGE / "testdata" / "known.json", known)
    write(PACKAGE / "testdata" / "unknown.json", unknown)
    write(PACKAGE / "defaults.json", defaults(known))


if __name__ == "__main__":
    main()
