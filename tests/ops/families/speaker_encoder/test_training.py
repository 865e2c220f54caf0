import numpy as np
import pytest

from tests.ops.training.support import encoder_step
from tests.support import step
from voxrecipe.ops.families.speaker_encoder.scores import equal_error_rate


@pytest.mark.parametrize(("distance", "expected"), [(0, 0.5), (2, 0.1587), (20, 0)])
def test_the_equal_error_rate_of_two_normal_distributions(distance, expected):
    same, different = np.sort(np.random.default_rng(0).normal(size=(2, 20000)))
    assert equal_error_rate(same + distance, different) == pytest.approx(expected, abs=0.01)


@pytest.mark.slow
def test_real_speakers_are_learnt_and_the_checkpoint_holds_what_was_learnt(project, data):
    import soundfile
    import torch
    from safetensors.torch import load_file
    from torch.nn.functional import normalize

    from voxrecipe.ops.checkpoint import read_info
    from voxrecipe.ops.corpus import read_corpus
    from voxrecipe.ops.families.speaker_encoder.front_end import MelFrontEnd
    from voxrecipe.ops.families.speaker_encoder.weights import load_encoder

    project.write(
        step("audio", "resample", input=data / "librispeech" / "train", sample_rate=24000),
        encoder_step(
            data="${steps.audio.dataset}",
            eval_data=data / "librispeech" / "test",
            model={"channels": 64, "embedding_dim": 128},
            crop_seconds=1,
            batch_size=16,
            max_steps=100,
            warmup_steps=10,
            schedule="cosine",
        ),
    )
    steps = project.run().steps
    metrics = steps["train"]["metrics"]
    assert metrics["chance"] == 1 / 80
    assert metrics["accuracy_before"] < 4 / 80 < 20 / 80 <= metrics["accuracy_after"]
    assert 0 < metrics["eer_after"] < 0.25
    assert "Speaker scores" in (project.out / "report.html").read_text()

    # The encoder as any other reader gets it, on the last fifth of each speaker's only clip.
    folder = project.out / "train" / "checkpoint"
    weights, speakers = load_encoder(str(folder)), read_info(folder).extras["speakers"]
    head = normalize(load_file(folder / "model.safetensors")["head.weight"])
    encoder, mel, hits = weights.build(), MelFrontEnd(weights.config), 0
    for clip in read_corpus(steps["audio"]["outputs"]["dataset"]).clips:
        samples = torch.from_numpy(soundfile.read(clip.audio, dtype="float32")[0])
        with torch.no_grad():
            voice = encoder(mel(samples[None, int(0.8 * len(samples)) :]))[0]
        hits += speakers[(head @ voice).argmax()] == clip.speaker
    assert hits / 80 == metrics["accuracy_after"]
