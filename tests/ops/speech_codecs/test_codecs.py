from contextlib import nullcontext

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModel

from tests.ops.speech_codecs.support import attention_window, babble, plain_tokens, save_codec
from voxrecipe.ops.speech_codecs.codec import load_codec
from voxrecipe.ops.speech_codecs.description import describe
from voxrecipe.runner.api import UserError

pytestmark = pytest.mark.slow
FAMILIES = ["mimi", "encodec", "dac"]


def load(folder, num_codebooks=None):
    return load_codec(describe(str(folder), folder, num_codebooks), folder)


@pytest.mark.parametrize(
    ("family", "config"),
    [
        *((family, {}) for family in FAMILIES),
        ("mimi", {"num_residual_layers": 2, "use_conv_shortcut": True}),
        ("encodec", {"use_causal_conv": False}),
    ],
)
def test_tokens_equal_those_of_one_plain_pass(tmp_path, family, config):
    codec = load(save_codec(family, tmp_path, **config))
    model, frame = AutoModel.from_pretrained(tmp_path), codec.info.frame_size
    # Within a tile, on and around the edge of one, and across several.
    for length in (1920, 2049, 7 * frame + 1, 250 * frame, 540 * frame - 13):
        samples = babble(length)
        expected = plain_tokens(model, samples)
        tokens = codec.encode(np.array_split(samples, 7))
        assert tokens.dtype == torch.int64
        assert torch.equal(tokens, expected), length
    assert len(expected[0].unique()) > 5, "a constant oracle would prove nothing"


@pytest.mark.parametrize(
    ("family", "config"),
    [
        *((family, {}) for family in FAMILIES),
        ("encodec", {"use_causal_conv": False}),
        ("encodec", {"pad_mode": "constant"}),
    ],
)
def test_a_clip_gets_the_same_tokens_in_a_batch(tmp_path, monkeypatch, family, config):
    codec = load(save_codec(family, tmp_path, **config))
    frame = codec.info.frame_size
    # The shortest, ends all over a frame, and one beyond Mimi's attention window.
    lengths = [7 * frame + 1, *range(9 * frame, 10 * frame, frame // 16 - 1), 24 * frame]
    clips = [babble(length, length) for length in lengths]
    alone = [codec.encode([clip]).tolist() for clip in clips]

    def together():
        batch = codec.encode_batch(clips, len(clips) + 1, codec.frames_in_batch(24 * frame))
        return [tokens.tolist() for tokens in batch]

    assert together() == alone
    monkeypatch.setattr(
        "voxrecipe.ops.speech_codecs.codec.clips_ending_at", lambda *_: nullcontext()
    )
    assert together() != alone, "zeros behind each clip must not be enough for this test"


@pytest.mark.parametrize(
    ("family", "all_codebooks"), [("mimi", {}), ("encodec", {"bandwidth": 1.8}), ("dac", {})]
)
def test_fewer_codebooks_are_the_first_of_all(tmp_path, family, all_codebooks):
    save_codec(family, tmp_path)
    samples = babble(20_000)
    expected = plain_tokens(AutoModel.from_pretrained(tmp_path), samples, **all_codebooks)
    for count in (1, 3, 4):
        assert torch.equal(load(tmp_path, count).encode([samples]), expected[:count])
    with pytest.raises(UserError, match="gives 1 to 4 codebooks, not 5"):
        load(tmp_path, 5)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_long_clip_decodes_in_tiles_to_what_one_pass_gives(tmp_path, monkeypatch, family):
    codec = load(save_codec(family, tmp_path))
    tokens = codec.encode([babble(27 * codec.info.sample_rate)])
    arguments = {"audio_codes": tokens[None]}
    if family == "encodec":
        arguments = {"audio_codes": tokens[None, None], "audio_scales": [None]}
    with torch.inference_mode(), attention_window(codec.model, "decoder_transformer"):
        samples = codec.decode(tokens)
        monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
        expected = codec.model.decode(**arguments).audio_values.flatten().numpy()
    np.testing.assert_allclose(samples, expected, atol=1e-3 * np.abs(expected).max())


def test_missing_weights_are_refused_rather_than_made_up(tmp_path):
    file = save_codec("dac", tmp_path) / "model.safetensors"
    save_file({k: v for k, v in load_file(file).items() if k != "encoder.conv1.weight"}, file)
    with pytest.raises(UserError, match=r"lack 1 tensor, such as encoder\.conv1\.weight"):
        load(tmp_path)


def test_a_codec_whose_tokens_need_scales_is_refused(tmp_path):
    with pytest.raises(UserError, match="normalize = True"):
        load(save_codec("encodec", tmp_path, normalize=True))
