"""Load a transformers codec."""

from pathlib import Path

import torch
import transformers

from voxrecipe.ops.speech_codecs.codec import Codec
from voxrecipe.ops.speech_codecs.dac import Dac
from voxrecipe.ops.speech_codecs.description import TokenizerInfo
from voxrecipe.ops.speech_codecs.encodec import Encodec
from voxrecipe.ops.speech_codecs.mimi import Mimi
from voxrecipe.runner.api import UserError

_CODECS: dict[str, type[Codec]] = {"mimi": Mimi, "encodec": Encodec, "dac": Dac}


def load_codec(info: TokenizerInfo, folder: Path, device: str = "cpu") -> Codec:
    transformers.logging.disable_progress_bar()
    try:
        # Always float32: in bfloat16, nearly half of Mimi's tokens come out different.
        model, report = transformers.AutoModel.from_pretrained(
            folder, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
        model.to(device)
    except Exception as error:  # Each weights format and device fails in its own way.
        cause = str(error).partition("\n")[0]
        raise UserError(f"{info.name}: cannot be loaded on {device} ({cause}).") from error
    if missing := sorted(report["missing_keys"]):
        raise UserError(
            f"{info.name}: its weights lack {len(missing)} tensors, such as {missing[0]}, so its "
            "tokens would be noise. Fetch or save the model again."
        )
    return _CODECS[info.family](model, info)
