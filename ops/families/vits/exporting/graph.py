"""The ONNX graph: Coqui's layers, behind a few nodes that turn Piper's ids into its tokens."""

import io
import threading
import warnings

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.nn.utils import parametrize
from TTS.tts.models.vits import Vits

from voxrecipe.ops.families.vits.exporting.symbols import RESERVED, SymbolTable

_OPSET = 15
"""That of Piper's own voices, so the file loads wherever they do."""
_SMALLEST_NARROWED = 1024
_NOTHING = -1
_TRACING = threading.Lock()
"""torch's exporter keeps its state in globals, and steps run on threads."""


class _Adaptor(nn.Module):
    """It ignores the blanks, BOS and EOS that it is sent, since each runtime has its own habits."""

    def __init__(self, model: Vits, table: SymbolTable) -> None:
        super().__init__()
        self.table, self.tokenizer = table, model.tokenizer
        rows = [model.tokenizer.encode(spelling) for spelling in table.spellings]
        width = max(map(len, rows))
        self.spellings = torch.tensor([row + [_NOTHING] * (width - len(row)) for row in rows])
        self.pairs = torch.tensor([letter * len(rows) + mark for letter, mark in table.joins])
        self.joined = torch.tensor(list(table.joins.values()))

    def forward(self, ids: Tensor) -> Tensor:
        ids = _append(ids[ids >= len(RESERVED)], 0)  # So that the sequence is never empty.
        for _ in range(self.table.most_marks):
            pairs = ids * len(self.table.spellings) + _append(ids, 0)[1:]
            joined = ((pairs[:, None] == self.pairs).long() * self.joined).sum(dim=1)
            ids = torch.where(joined > 0, joined, ids)[_prepend(joined, 0)[:-1] == 0]
        tokens = self.spellings[ids].flatten()
        tokens = tokens[tokens != _NOTHING]

        characters = self.tokenizer.characters
        if self.table.collapses_spaces:
            space = characters.char_to_id(" ")
            tokens = tokens[(tokens != space) | (_prepend(tokens, space)[:-1] != space)]
            tokens = tokens[(tokens != space) | (_append(tokens, space)[1:] != space)]
        if self.tokenizer.add_blank:
            tokens = _append(tokens, characters.blank_id)
            blanks = torch.full_like(tokens, characters.blank_id)
            tokens = torch.stack([blanks, tokens], dim=1).flatten()[:-1]
        elif not self.tokenizer.use_eos_bos:  # The text encoder needs a token, even for no text.
            padded = _append(tokens, characters.blank_id if characters.blank else 0)
            tokens = padded[: torch.ones_like(tokens).sum().clamp(min=1)]
        if self.tokenizer.use_eos_bos:
            tokens = _append(_prepend(tokens, characters.bos_id), characters.eos_id)
        return tokens


def _append(values: Tensor, value: int) -> Tensor:
    return torch.cat([values, torch.tensor([value])])


def _prepend(values: Tensor, value: int) -> Tensor:
    return torch.cat([torch.tensor([value]), values])


class _Voice(nn.Module):
    def __init__(self, model: Vits, table: SymbolTable) -> None:
        super().__init__()
        self.adaptor, self.vits = _Adaptor(model, table), model

    def forward(
        self, ids: Tensor, lengths: Tensor, scales: Tensor, speaker: Tensor | None = None
    ) -> Tensor:
        """Not Coqui's `inference`, whose trace fails on a text that lasts a single frame."""
        vits, args, tokens = self.vits, self.vits.args, self.adaptor(ids[0, : lengths[0]])
        noise, length_scale, duration_noise = scales[0], scales[1], scales[2]
        row = torch.tensor([0]) if speaker is None else speaker
        voice = vits.emb_g(row)[..., None] if args.use_speaker_embedding else None
        language = vits.emb_l.weight[:1, :, None] if args.use_language_embedding else None
        count = torch.ones_like(tokens).sum(dim=0, keepdim=True)
        hidden, means, log_deviations, mask = vits.text_encoder(tokens[None], count, language)

        options = {"reverse": True, "noise_scale": duration_noise} if args.use_sdp else {}
        speaker_condition = voice if args.condition_dp_on_speaker else None
        log_frames = vits.duration_predictor(
            hidden, mask, g=speaker_condition, lang_emb=language, **options
        )
        ends = (log_frames.exp() * length_scale).ceil().long().flatten().cumsum(dim=0)
        frames = torch.arange(ends[-1].clamp(min=1))
        token_of_frame = (frames[:, None] >= ends[:-1]).long().sum(dim=1)

        means, deviations = means[:, :, token_of_frame], log_deviations.exp()[:, :, token_of_frame]
        prior = means + torch.randn_like(means) * deviations * noise
        latents = vits.flow(prior, torch.ones_like(prior[:, :1]), g=voice, reverse=True)
        samples: Tensor = vits.waveform_decoder(latents, g=voice)
        return samples


def trace(model: Vits, table: SymbolTable, speakers: int) -> onnx.ModelProto:
    """This uses the model up."""
    for layer in [each for each in model.modules() if parametrize.is_parametrized(each)]:
        parametrize.remove_parametrizations(layer, "weight")
    # Longer than the attention's window, or the trace would take the branch for short texts.
    ids = torch.tensor(
        [[id for id, spelling in enumerate(table.spellings) if spelling.strip()][:1] * 20]
    )
    inputs = {
        "input": ids,
        "input_lengths": torch.tensor([20]),
        "scales": torch.tensor([0.0, 1, 0]),
    }
    if speakers > 1:  # Piper sends none to a voice with one speaker.
        inputs["sid"] = torch.tensor([0])
    file = io.BytesIO()
    with _TRACING, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _Voice(model, table).eval(),
            tuple(inputs.values()),
            file,  # type: ignore[arg-type]
            dynamo=False,  # The newer exporter fails on a length that the model predicts.
            opset_version=_OPSET,
            input_names=list(inputs),
            output_names=["output"],
            dynamic_axes={"input": {1: "ids"}, "output": {2: "samples"}},
        )
    return onnx.load_model_from_string(file.getvalue())


def narrow(graph: onnx.GraphProto, dtype: str) -> None:
    """Store the kernels as f16 or int8. ONNX Runtime widens them once, as it loads the file."""
    nodes = []
    for tensor in list(graph.initializer):
        values, name = numpy_helper.to_array(tensor), tensor.name
        if values.dtype != np.float32 or values.ndim < 3 or values.size < _SMALLEST_NARROWED:
            continue
        if "duration_predictor" in name:  # It is small, and rounding it changes the timing.
            continue
        if dtype == "f16" and np.abs(values).max() <= np.finfo(np.float16).max:
            stored, widened = values.astype(np.float16), name
        elif dtype == "int8":
            scale = np.maximum(np.abs(values).max(axis=(1, 2), keepdims=True), 1e-30) / 127
            stored, widened = np.rint(values / scale).astype(np.int8), f"{name}.unscaled"
            graph.initializer.append(
                numpy_helper.from_array(scale.astype(np.float32), f"{name}.scale")
            )
        else:
            continue
        tensor.CopyFrom(numpy_helper.from_array(stored, f"{name}.{dtype}"))
        nodes.append(helper.make_node("Cast", [tensor.name], [widened], to=onnx.TensorProto.FLOAT))
        if dtype == "int8":
            nodes.append(helper.make_node("Mul", [widened, f"{name}.scale"], [name]))
    for node in reversed(nodes):
        graph.node.insert(0, node)
