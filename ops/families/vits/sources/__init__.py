"""Finding a voice in the forms that people have: Coqui's and ours, Piper's, and transformers'."""

from voxrecipe.ops.checkpoint import read_foreign_config
from voxrecipe.ops.families.vits import piper_file
from voxrecipe.ops.families.vits.origin import BaseVoice
from voxrecipe.ops.families.vits.sources import coqui, mms, piper
from voxrecipe.ops.families.vits.voice import Voice
from voxrecipe.ops.models.hub import locate_model
from voxrecipe.ops.models.licences import CARDS
from voxrecipe.runner.api import Step, UserError


def find_voice(name: str, step: Step | None = None) -> Voice:
    """`name` is a path or a hub id."""
    path = locate_model(name, ["*.json", "*.pth", "*.safetensors", *CARDS], step=step)
    if file := piper_file(path):
        return piper.read_voice(file, BaseVoice.of(name, file))
    origin = BaseVoice.of(name, path)
    config = read_foreign_config(path)
    if config.get("model") == "vits":
        return coqui.read_voice(path, origin)
    if config.get("model_type") == "vits":
        return mms.read_voice(path, origin)
    raise UserError(
        f"{name}: not a VITS voice. Give a checkpoint of the task vits, Coqui's weights with their "
        "config.json, a Piper .onnx or .ckpt with its JSON, or a transformers VitsModel."
    )
