"""Loading a speaker encoder from our checkpoints and from the kinds that people already have."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec
import torch
from torch import Tensor

from voxrecipe.ops import checkpoint
from voxrecipe.ops.families.speaker_encoder import published
from voxrecipe.ops.families.speaker_encoder.config import (
    Architecture,
    EcapaConfig,
    front_end_of,
    infer_config,
    infer_published,
)
from voxrecipe.ops.families.speaker_encoder.ecapa import EcapaTdnn
from voxrecipe.ops.families.speaker_encoder.exported import is_exported
from voxrecipe.ops.families.speaker_encoder.front_end import DECIBELS
from voxrecipe.ops.models.hub import locate_model
from voxrecipe.ops.models.licences import licence_warning, stated_licence
from voxrecipe.ops.models.tensor_files import read_tensors
from voxrecipe.runner.api import Step, UserError, first_few

_ENCODER_NAME = re.compile(r"(?:^|\.)(?:blocks\.\d+|mfa|asp|fc|asp_bn|fc_bn)\.")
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
    origin: dict[str, str]
    """The `license` of the published model that it descends from, and its hub id, `base_model`."""

    def build(self) -> EcapaTdnn:
        """A model that shares its memory with `tensors`, set to evaluate."""
        with torch.device("meta"):
            model = EcapaTdnn(self.config)
        model.load_state_dict(self.tensors, assign=True)
        return model.eval()

    def on_sherpas_features(self) -> "EncoderWeights":
        """The nearest encoder that takes them. Only the logarithm's base can be made up for."""
        config, first = self.config, "blocks.0.conv.weight"
        wanted = front_end_of("sherpa-onnx")
        if not config.has_norms or config.n_mels != wanted["n_mels"]:
            raise UserError(
                "sherpa-onnx makes 80 mels at 16 kHz and removes their mean, and this encoder "
                f"takes {config.n_mels} of {config.features}'s. Start from SpeechBrain's or "
                "WeSpeaker's speaker model, or train with model.architecture: wespeaker."
            )
        scale = DECIBELS if config.features == "speechbrain" else 1
        tensors = self.tensors | {first: self.tensors[first] * scale}
        return replace(self, config=msgspec.structs.replace(config, **wanted), tensors=tensors)


def load_encoder(name: str, step: Step | None = None) -> EncoderWeights:
    """Load the encoder in a file, a folder or a hub model. Any fault raises a UserError."""
    path = checkpoint.locate_description(name, step)
    if is_exported(path):
        raise UserError(
            f"{name}: is an exported file. Give the checkpoint that it came from. The file itself "
            "works in embed, identify and evaluate, and as a speaker_encoder."
        )
    files = _weight_files(name, path, step)
    found: dict[str, Tensor] = {}
    for file in files:
        # A full Qwen3-TTS model is gigabytes, of which the encoder is a few megabytes.
        found |= read_tensors(
            file, lambda k: bool(_ENCODER_NAME.search(k) or published.NAME.match(k))
        )
    found = {key: found[key] for key in found if not key.endswith(".num_batches_tracked")}
    bare = {key.removeprefix("module."): tensor for key, tensor in found.items()}
    if architecture := published.architecture_of(name, bare):
        return _load_published(name, files[0], architecture, bare, step)

    prefix = _prefix(name, found)
    own = {key.removeprefix(prefix): found[key] for key in found if key.startswith(prefix)}
    tensors = {key: tensor for key, tensor in own.items() if _ENCODER_NAME.match(key)}
    if _has_channels_last(tensors):
        tensors = {k: v.transpose(1, 2) if v.ndim == 3 else v for k, v in tensors.items()}
        if step:
            step.say(f"{name}: its kernels are [out, kernel, in], as MLX saves them. Transposed.")
    if "fc.weight" in tensors and tensors["fc.weight"].ndim == 2:  # Saved from a Linear layer.
        tensors["fc.weight"] = tensors["fc.weight"].unsqueeze(-1)
    if (info := checkpoint.read_info(path)) and info.task != "speaker-encoder":
        info = None  # It describes a larger model, of which this is a part.
    config, stated_in = _config(name, path, info, tensors)
    sound = _checked(name, tensors, config, stated_in, lambda key: prefix + key)
    return EncoderWeights(config, sound, files, info.extras.get("origin", {}) if info else {})


def _load_published(
    name: str, file: Path, architecture: Architecture, found: dict[str, Tensor], step: Step | None
) -> EncoderWeights:
    tensors = {
        published.our_name(architecture, key): tensor.unsqueeze(-1) if tensor.ndim == 2 else tensor
        for key, tensor in found.items()
    }
    shapes = {key: tuple(tensor.shape) for key, tensor in tensors.items()}
    try:
        config = infer_published(shapes, architecture, *published.read_settings(architecture, file))
    except (ValueError, msgspec.ValidationError) as error:
        raise UserError(f"{name}: is no usable speaker encoder: {error}.") from error
    sound = _checked(name, tensors, config, None, partial(published.their_name, architecture))
    licence = stated_licence(file.parent)
    if step and (warning := licence_warning(Path(name).name, licence, "encoder")):
        step.warn(warning)
    # A path would tell of the user's machine.
    origin = {"base_model": None if Path(name).exists() else name, "license": licence}
    return EncoderWeights(config, sound, (file,), {k: v for k, v in origin.items() if v})


def _checked(
    name: str,
    tensors: dict[str, Tensor],
    config: EcapaConfig,
    stated_in: str | None,
    spell: Callable[[str], str],
) -> dict[str, Tensor]:
    """`spell` gives a tensor's name in the file."""
    if faults := list(_faults(tensors, config, spell)):
        basis = f"the {stated_in} beside it" if stated_in else "its other tensors"
        heading = f"{name}: not a sound speaker encoder, going by {basis}. Use another checkpoint."
        raise UserError("\n  ".join([heading, *first_few(faults)]))
    # Copies, since tied or memory-mapped tensors must not change when a model trains on these.
    return {
        key: tensors[key].detach().to(torch.float32, copy=True).contiguous()
        for key in config.tensor_shapes()
    }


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

    if not Path(name).exists():
        names = [*published.WEIGHTS, *published.SETTINGS]
        folder = locate_model(name, names, revision=folder.name, step=step)
    if file := published.weights_in(folder):
        return (file,)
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


def _config(
    name: str, path: Path, info: checkpoint.CheckpointInfo | None, tensors: dict[str, Tensor]
) -> tuple[EcapaConfig, str | None]:
    """The configuration, and the file that had a say in it."""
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


def _faults(
    tensors: dict[str, Tensor], config: EcapaConfig, spell: Callable[[str], str]
) -> Iterator[str]:
    shapes = config.tensor_shapes()
    for key, shape in shapes.items():
        tensor = tensors.get(key)
        if tensor is None:
            yield f"{spell(key)} is missing"
        elif tensor.shape != shape:
            # Where only a weight and its bias tell a size, either may be the wrong one.
            bias = key.replace(".weight", ".bias")
            rival = f" to go with {spell(bias)}" if bias != key else ""
            yield f"{spell(key)} has shape {list(tensor.shape)}, expected {list(shape)}{rival}"
        elif not tensor.is_floating_point() or tensor.element_size() < 2:
            yield f"{spell(key)} is {tensor.dtype}, expected floats of at least 16 bits"
        elif tensor.is_meta:
            yield f"{spell(key)} was saved without its values"
        elif count := int(tensor.isnan().sum()):
            yield f"{spell(key)} holds NaN in {count} of {tensor.numel()} values"
        elif count := int(tensor.float().isinf().sum()):
            yield f"{spell(key)} holds inf, or overflows float32, in {count} values"
        elif key.endswith("running_var") and (tensor < 0).any():
            yield f"{spell(key)} holds a negative variance"
    for key in sorted(tensors.keys() - shapes.keys()):
        yield f"{spell(key)} is no part of this architecture, and leaving it out changes the model"
