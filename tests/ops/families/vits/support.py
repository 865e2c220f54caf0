"""Small voices with random weights, and the other programs that speak with them."""

import json
from pathlib import Path

import numpy as np
import soundfile

from tests.support import Project, step


def write_corpus(folder, *clips):
    """Each clip is (seconds, sample rate, transcript)."""
    (folder / "wavs").mkdir(parents=True)
    for number, (seconds, rate, _) in enumerate(clips):
        noise = np.random.default_rng(number).uniform(-0.1, 0.1, int(seconds * rate))
        soundfile.write(folder / "wavs" / f"c{number}.wav", noise, rate)
    rows = "".join(f"c{number}|{text}\n" for number, (*_, text) in enumerate(clips))
    (folder / "metadata.csv").write_text(rows, encoding="utf-8")
    return folder


def randomise(model, seed=0):
    """A new VITS has layers of zeros, behind which a wrong weight would not show."""
    import torch

    torch.manual_seed(seed)
    for name, weight in model.named_parameters():
        if not weight.any():
            weight.data.normal_(std=0.05)
        elif name.endswith("conv_post.weight"):  # Or the voice is too quiet for 16 bits.
            weight.data.mul_(20)
    return model.eval()


def save_voice(folder, alphabet, *, speakers=(), rules=None, languages=("uz",), **settings):
    """A checkpoint of ours. Returns Coqui's model, with the noise off."""
    import torch
    from TTS.tts.models.vits import Vits

    from voxrecipe.ops.checkpoint import CheckpointInfo, write_info
    from voxrecipe.ops.families.vits import config as coqui
    from voxrecipe.ops.families.vits.settings import PRESETS

    config = coqui.new_config()
    config.model_args.use_language_embedding = len(languages) > 1
    quiet = {"inference_noise_scale": 0, "inference_noise_scale_dp": 0}
    coqui.apply(
        config, PRESETS["tiny"] | quiet | {"use_speaker_embedding": bool(speakers)} | settings
    )
    coqui.set_alphabet(config, alphabet)
    config.speakers, config.languages = list(speakers), list(languages)
    config.model_args.init_discriminator = False
    model = randomise(Vits(config))
    # By chance, the decoder's offset may hold every sample at full scale.
    zero = torch.tensor([0])
    given = {"speaker_ids": zero if speakers else None}
    given["language_ids"] = zero if len(languages) > 1 else None
    while (
        model.inference(torch.tensor([[0, 1, 0, 2, 0]]), given)["model_outputs"].mean().abs() > 0.9
    ):
        model.waveform_decoder.conv_post.weight.data.mul_(0.5)
    folder.mkdir(parents=True)
    torch.save({"model": model.state_dict()}, folder / "model.pth")
    config.save_json(str(folder / "config.json"))
    write_info(folder, CheckpointInfo(task="vits", model={}, extras={"text_rules": rules}))
    return model


def export(checkpoint, folder, **params):
    folder.mkdir(exist_ok=True)
    project = Project(folder)
    project.write(step("onnx", "export", checkpoint=checkpoint, **params))
    return Path(project.run().steps["onnx"]["outputs"]["model"])


def through_coqui(model, text, speaker=None, language=None):
    import torch

    ids = {"speaker_ids": speaker, "language_ids": language}
    given = {name: None if id is None else torch.tensor([id]) for name, id in ids.items()}
    tokens = torch.tensor([model.tokenizer.text_to_ids(text, model.config.languages[0])])
    return model.inference(tokens, given)["model_outputs"].flatten().numpy()


def through_piper(file, text, speaker=None):
    from piper import PiperVoice, SynthesisConfig

    quiet = SynthesisConfig(speaker, noise_scale=0, noise_w_scale=0, normalize_audio=False)
    chunks = PiperVoice.load(file).synthesize(text, quiet)
    return np.concatenate([chunk.audio_float_array for chunk in chunks])


def through_sherpa(file, text, speaker=None):
    import sherpa_onnx as sherpa

    files = {"model": str(file), "tokens": str(file.with_name("tokens.txt"))}
    if (lexicon := file.with_name("lexicon.txt")).exists():
        files["lexicon"] = str(lexicon)
    vits = sherpa.OfflineTtsVitsModelConfig(**files, noise_scale=0, noise_scale_w=0)
    config = sherpa.OfflineTtsConfig(sherpa.OfflineTtsModelConfig(vits=vits))
    settings = sherpa.GenerationConfig()
    settings.sid, settings.silence_scale = speaker or 0, 1
    return np.array(sherpa.OfflineTts(config).generate(text, settings).samples)


def through_speak(project, checkpoint, text, *options):
    project.cli("speak", checkpoint, text, "--out", "said.wav", *options)
    return soundfile.read(project.folder / "said.wav", dtype="float32")[0]


def distance(found, expected):
    assert found.shape == expected.shape
    assert expected.std() > 1e-3
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def edit_json(file, change):
    content = json.loads(file.read_text("utf-8"))
    change(content)
    file.write_text(json.dumps(content), "utf-8")
