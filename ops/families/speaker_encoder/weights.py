"""Loading a speaker encoder from our checkpoints and from the kinds that people already have."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import torch
from torch import Tensor

from voxrecipe.ops import checkpoint
from voxrecipe.ops.families.speaker_encoder.config import EcapaConfig, infer_config
from voxrecipe.ops.families.speaker_encoder.ecapa import EcapaTdnn
from voxrecipe.ops.families.speaker_encoder.exported import is_exported
from voxrecipe.ops.models.hub import locate_model
from voxrecipe.ops.models.tensor_files import read_tensors
from voxrecipe.runner.api import Step, UserError, first_few

_ENCODER_NAME = re.compile(r"(?:^|\.)(?:blocks\.\d+|mfa|asp|fc)\.")
# Names that no other architecture uses. What stands before them is the encoder's prefix.
_LANDMARK = re.compile(r"(.*\.|)(?:mfa\.conv|asp\.tdnn\.conv|blocks\.1\.tdnn1\.conv)\.weight")
_POINTWISE = re.compile(r"tdnn|se_block|^asp\.|^fc\.")


@dataclass(frozen=True)
class EncoderWeights:
    config: EcapaConfig
    tensors: dict[str, Tensor]
    """Finite, contiguous float32, with the names, shapes and order of `config.tensor_shapes()`."""
    files: tuple[Path, ...]
    """Where the tensors were read from."""

    def build(self) -> EcapaTdnn:
        """A model that shares its memory with `tensors`."""
        with torch.device("meta"):
            model = EcapaTdnn(self.config)
        model.load_state_dict(self.tensors, assign=True)
        return model


def load_encoder(name: str, step: Step | None = None) -> EncoderWeights:
    """Load the encoder in a file, a folder or a hub model. Any fault raises a UserError."""
    path = checkpoint.locate_description(name, step)
    if is_exported(path):
        raise UserError(f"{name}: is an exported file. Give the checkpoint that it came from.")
    files = _weight_files(name, path, step)
    found: dict[str, Tensor] = {}
    for file in files:
        # A full Qwen3-TTS model is gigabytes, of which the encoder is a few megabytes.
        found |= read_tensors(file, lambda key: bool(_ENCODER_NAME.search(key)))
    prefix = _prefix(name, found)
    own = {key.removeprefix(prefix): found[key] for key in found if key.startswith(prefix)}
    tensors = {key: tensor for key, tensor in own.items() if _ENCODER_NAME.match(key)}
    if _has_channels_last(tensors):
        tensors = {k: v.transpose(1, 2) if v.ndim == 3 else v for k, v in tensors.items()}
        if step:
            step.say(f"{name}: its kernels are [out, kernel, in], as MLX saves them. Transposed.")
    if "fc.weight" in tensors and tensors["fc.weight"].ndim == 2:  # Saved from a Linear layer.
        tensors["fc.weight"] = tensors["fc.weight"].unsqueeze(-1)

    config, stated_in = _config(name, path, tensors)
    if faults := list(_faults(tensors, config, prefix)):
        basis = f"the {stated_in} beside it" if stated_in else "its other tensors"
        heading = f"{name}: not a sound speaker encoder, going by {basis}. Use another checkpoint."
        raise UserError("\n  ".join([heading, *first_few(faults)]))
    # Copies, since tied or memory-mapped tensors must not change when a model trains on these.
    copies = {
        key: tensors[key].detach().to(torch.float32, copy=True).contiguous()
        for key in config.tensor_shapes()
    }
    return EncoderWeights(config, copies, files)


def _weight_files(name: str, path: Path, step: Step | None) -> tuple[Path, ...]:
    folder = checkpoint.folder_of(path)
    if index := checkpoint.read_shard_index(path):
        prefix = _prefix(name, index)
        names = sorted({shard for key, shard in index.items() if key.startswith(prefix)})
    elif path.is_file() and path.suffix != ".json":
        return (path,)
    else:
        names = [checkpoint.WEIGHTS_FILE]
    if not Path(name).exists():
        folder = locate_model(name, names, revision=folder.name, step=step)
    if index or (folder / checkpoint.WEIGHTS_FILE).exists():
        return tuple(folder / file for file in names)

    others = checkpoint.weights_in(folder)
    if len(others) != 1:
        listing = ", ".join(file.name for file in others) or "no other weights"
        raise UserError(
            f"{name}: holds no {checkpoint.WEIGHTS_FILE}, and {listing}. "
            "Give the path of the weights file, or on the hub hf://OWNER/NAME/FILE."
        )
    return tuple(others)


def _prefix(name: str, keys: Iterable[str]) -> str:
    """What stands before the encoder's names: `module.`, `speaker_encoder.` or the like."""
    prefixes = sorted({match[1] for key in keys if (match := _LANDMARK.fullmatch(key))})
    if not prefixes:
        raise UserError(
            f"{name}: holds no ECAPA-TDNN speaker encoder (no tensor like mfa.conv.weight). "
            "Of the Qwen3-TTS models, only the Base ones have one."
        )
    if len(prefixes) > 1:
        raise UserError(
            f"{name}: holds several speaker encoders, under the prefixes {prefixes}. "
            "Save the one that you mean in a file of its own."
        )
    return prefixes[0]


def _has_channels_last(tensors: dict[str, Tensor]) -> bool:
    """Told by the kernels of size 1. Most must agree, so that one misshapen tensor is blamed."""
    shapes = [t.shape for key, t in tensors.items() if t.ndim == 3 and _POINTWISE.search(key)]
    last = sum(shape[1] == 1 < shape[2] for shape in shapes)
    return last > sum(shape[2] == 1 < shape[1] for shape in shapes)


def _config(name: str, path: Path, tensors: dict[str, Tensor]) -> tuple[EcapaConfig, str | None]:
    """The configuration, and the file that had a say in it."""
    info = checkpoint.read_info(path)
    stated_in: str | None = checkpoint.INFO_FILE
    try:
        if info:
            return msgspec.convert(info.model, EcapaConfig), stated_in
        stated = checkpoint.read_foreign_config(path).get("speaker_encoder_config") or {}
        stated_in = checkpoint.CONFIG_FILE if stated else None
        shapes = {key: tuple(tensor.shape) for key, tensor in tensors.items()}
        return infer_config(shapes, stated), stated_in
    except (ValueError, msgspec.ValidationError) as error:
        where = checkpoint.folder_of(path) / stated_in if stated_in else name
        raise UserError(f"{where}: describes no usable speaker encoder: {error}.") from error


def _faults(tensors: dict[str, Tensor], config: EcapaConfig, prefix: str) -> Iterator[str]:
    shapes = config.tensor_shapes()
    for key, shape in shapes.items():
        tensor = tensors.get(key)
        if tensor is None:
            yield f"{prefix}{key} is missing"
        elif tensor.shape != shape:
            # Where only a weight and its bias tell a size, either may be the wrong one.
            bias = key.replace(".weight", ".bias")
            rival = f" to go with {prefix}{bias}" if bias != key else ""
            yield f"{prefix}{key} has shape {list(tensor.shape)}, expected {list(shape)}{rival}"
        elif not tensor.is_floating_point() or tensor.element_size() < 2:
            yield f"{prefix}{key} is {tensor.dtype}, expected floats of at least 16 bits"
        elif tensor.is_meta:
            yield f"{prefix}{key} was saved without its values"
        elif count := int(tensor.isnan().sum()):
            yield f"{prefix}{key} holds NaN in {count} of {tensor.numel()} values"
        elif count := int(tensor.float().isinf().sum()):
            yield f"{prefix}{key} holds inf, or overflows float32, in {count} values"
    for key in sorted(tensors.keys() - shapes.keys()):
        yield f"{prefix}{key} is no part of this architecture, and leaving it out changes the model"
