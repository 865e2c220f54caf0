"""The checkpoints of SpeechBrain, WeSpeaker and 3D-Speaker: their files, names and settings.

Their YAML is read as plain text, so none of its tags builds an object.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from voxrecipe.ops.checkpoint import folder_of, holds_tensor
from voxrecipe.ops.families.speaker_encoder.config import Architecture, Features
from voxrecipe.runner.api import UserError

_3D_SPEAKERS_WEIGHTS = ("ecapa_tdnn.bin", "ecapa-tdnn.ckpt")
WEIGHTS = ("embedding_model.ckpt", "avg_model.pt", "avg_model", *_3D_SPEAKERS_WEIGHTS)
SETTINGS = ("hyperparams.yaml", "config.yaml", "configuration.json", "README.md")
NAME = re.compile(r"(module\.)?(layer\d|conv\d?|bn2?|linear|pool|seg_1|xvector)\.")
"""Of a tensor of WeSpeaker's ECAPA-TDNN, or of a network that is often taken for it."""

_OTHER_NETWORKS = {"seg_1.weight": "a ResNet", "xvector.tdnn.linear.weight": "a CAM++"}
_LANDMARKS = ("mfa.conv.conv.weight", "se_res2block", *_OTHER_NETWORKS)

_SPEECHBRAIN_SETTINGS = {
    "compute_features": (
        "sample_rate=16000 f_min=0 f_max=8000 n_fft=400 win_length=25 hop_length=10 deltas=false "
        "context=false filter_shape=triangular requires_grad=false"
    ),
    "mean_var_norm": "norm_type=sentence std_norm=false mean_norm=true",
    "embedding_model": "global_context=true activation=null",
}
_WESPEAKER_SETTINGS = {
    "dataset_args": "resample_rate=16000 frontend=fbank",
    "dataset_args.fbank_args": "frame_shift=10 frame_length=25",
    "dataset_args.cmvn_args": "norm_mean=true norm_var=false",
}


def weights_in(folder: Path) -> Path | None:
    return next((folder / name for name in WEIGHTS if (folder / name).is_file()), None)


def is_published(path: Path) -> bool:
    """Of any network, since the loader is the one to say which can be tuned."""
    file = weights_in(path) if path.is_dir() else path
    return file is not None and holds_tensor(file, *_LANDMARKS)


def side_files(file: Path) -> list[Path]:
    return [file.with_name(name) for name in SETTINGS] if is_published(file) else []


def architecture_of(name: str, keys: Collection[str]) -> Architecture | None:
    """None if the tensors have our own names."""
    for landmark, network in _OTHER_NETWORKS.items():
        if landmark in keys:
            raise UserError(
                f"{name}: is {network}, and only an ECAPA-TDNN can be tuned, exported or run from "
                "its checkpoint. Its ONNX file works in embed, identify and evaluate, and as a "
                "speaker_encoder."
            )
    if any("se_res2block" in key for key in keys):
        return "wespeaker"
    return "speechbrain" if any(key.endswith("mfa.conv.conv.weight") for key in keys) else None


def their_name(architecture: Architecture, ours: str) -> str:
    module, _, part = ours.rpartition(".")
    if architecture == "wespeaker":
        return f"{_WESPEAKER_MODULES.get(module, module)}.{part}"
    return f"{module}.{'norm' if module.endswith(('norm', '_bn')) else 'conv'}.{part}"


def our_name(architecture: Architecture, theirs: str) -> str:
    module, _, part = theirs.rpartition(".")
    if architecture == "wespeaker":
        return f"{_OUR_MODULES.get(module, module)}.{part}"
    return f"{module.rpartition('.')[0]}.{part}"


def _wespeaker_modules() -> Iterator[tuple[str, str]]:
    units = {"blocks.0": "layer1.{}"}
    for index in (1, 2, 3):
        ours, theirs = f"blocks.{index}", f"layer{index + 1}.se_res2block"
        units |= {f"{ours}.tdnn1": f"{theirs}.0.{{}}", f"{ours}.tdnn2": f"{theirs}.2.{{}}"}
        units |= {f"{ours}.res2net_block.blocks.{i}": f"{theirs}.1.{{}}s.{i}" for i in range(7)}
        yield from ((f"{ours}.se_block.conv{i}", f"{theirs}.3.linear{i}") for i in (1, 2))
    for ours, theirs in units.items():
        yield f"{ours}.conv", theirs.format("conv")
        yield f"{ours}.norm", theirs.format("bn")
    yield from {"mfa.conv": "conv", "asp.tdnn.conv": "pool.linear1", "asp_bn": "bn"}.items()
    yield from {"asp.conv": "pool.linear2", "fc": "linear", "fc_bn": "bn2"}.items()


_WESPEAKER_MODULES = dict(_wespeaker_modules())
_OUR_MODULES = {theirs: ours for ours, theirs in _WESPEAKER_MODULES.items()}


def read_settings(architecture: Architecture, weights: Path) -> tuple[Features, list[int]]:
    """The features that the weights were trained on, and the dilations if they are stated."""
    folder = folder_of(weights)
    if architecture == "wespeaker":
        if (file := folder / "config.yaml").is_file():
            _require(file, _read_yaml(file), _WESPEAKER_SETTINGS)
        return "wespeaker", []
    if (file := folder / "hyperparams.yaml").is_file():
        return "speechbrain", _speechbrains_dilations(file)
    if weights.name in _3D_SPEAKERS_WEIGHTS or (folder / "configuration.json").is_file():
        return "3d-speaker", []
    raise UserError(
        f"{weights}: SpeechBrain and 3D-Speaker save the same tensors, and train them on different "
        "features. Put SpeechBrain's hyperparams.yaml beside it, or if it is 3D-Speaker's, name it "
        "ecapa_tdnn.bin."
    )


def _speechbrains_dilations(file: Path) -> list[int]:
    written = _read_yaml(file)
    # Its defaults for the mean's removal are not those of the published models.
    for needed in ("compute_features", "mean_var_norm.norm_type", "mean_var_norm.std_norm"):
        if _look_up(written, needed) is None:
            raise UserError(
                f"{file}: has no {needed}, so the model's features are unknown. Only those of "
                "speechbrain/spkrec-ecapa-voxceleb are supported, with any number of mels."
            )
    _require(file, written, _SPEECHBRAIN_SETTINGS)
    try:
        return list(map(int, _look_up(written, "embedding_model.dilations") or ()))
    except (TypeError, ValueError):
        raise UserError(f"{file}: write embedding_model's dilations as whole numbers.") from None


def _require(file: Path, written: object, supported: Mapping[str, str]) -> None:
    for section, settings in supported.items():
        for key, wanted in (each.split("=") for each in settings.split()):
            found = _look_up(written, f"{section}.{key}")
            if found is not None and str(found).lower() != wanted:
                raise UserError(
                    f"{file}: {section}.{key} is {found or 'set'}, and only {wanted} is supported. "
                    "Use a model that was trained with the published settings."
                )


def _look_up(written: Any, path: str) -> Any:
    """It follows SpeechBrain's `!ref <name>`."""
    value = written
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, str) and (reference := re.fullmatch(r"<(\w+)>", value)):
            value = written.get(reference[1], value)
    return value


def _read_yaml(file: Path) -> Any:
    try:
        return yaml.load(file.read_bytes(), yaml.BaseLoader)
    except (OSError, RecursionError, yaml.YAMLError) as error:
        raise UserError(f"{file}: cannot be read ({error}). Fetch it again.") from error
