import json

import numpy as np
import pytest

from tests.support import from_the_hub
from voxrecipe.ops.corpus import audio
from voxrecipe.ops.listening import SAMPLE_RATE
from voxrecipe.ops.listening.recognition import Recognizer, check_recognizer, load_ctc
from voxrecipe.runner.api import UserError

pytestmark = pytest.mark.slow
NOISE = np.random.default_rng(0).normal(0, 0.1, SAMPLE_RATE).astype(np.float32)
ADAPTERS = {"eng": "abc", "uzb-script_cyrillic": "ўқ", "uzb-script_latin": "qxyz", "nob": "øå"}


def save_ctc(folder, letters):
    """A model that writes its last letter, whatever it hears. A mapping gives MMS's adapters."""
    import torch
    import transformers
    from safetensors.torch import save_file

    def vocabulary(letters):
        return {
            token: id for id, token in enumerate(["<pad>", "<s>", "</s>", "<unk>", "|", *letters])
        }

    def model(letters):
        config = transformers.Wav2Vec2Config(
            vocab_size=len(vocabulary(letters)),
            hidden_size=16,
            intermediate_size=16,
            num_hidden_layers=1,
            num_attention_heads=1,
            conv_dim=[8] * 7,
            do_stable_layer_norm=True,
            adapter_attn_dim=4,
        )
        made = transformers.Wav2Vec2ForCTC(config)
        with torch.no_grad():
            made.lm_head.weight.zero_()
            made.lm_head.bias[-1] = 2
        return made

    is_mms = isinstance(letters, dict)
    model(letters["eng"] if is_mms else letters).save_pretrained(folder)
    for code in letters if is_mms else ():
        save_file(model(letters[code])._get_adapters(), folder / f"adapter.{code}.safetensors")
    tokens = (
        {code: vocabulary(letters[code]) for code in letters} if is_mms else vocabulary(letters)
    )
    processor = {"processor_class": "Wav2Vec2Processor" if is_mms else "Wav2Vec2ProcessorWithLM"}
    for name, content in {
        "vocab.json": tokens,
        "tokenizer_config.json": processor | ({"target_lang": "eng"} if is_mms else {}),
        "preprocessor_config.json": processor
        | {"feature_extractor_type": "Wav2Vec2FeatureExtractor"},
    }.items():
        (folder / name).write_text(json.dumps(content))
    return str(folder)


def test_mms_listens_with_the_language_s_adapter(tmp_path):
    model = save_ctc(tmp_path, ADAPTERS)
    for language, letter in {"en": "c", "uz": "z", "uz-Cyrl": "қ", "no": "å"}.items():
        recognizer = Recognizer(model, language)
        assert list(recognizer.transcribe([NOISE])) == [letter]
        letters = load_ctc(model, language).letters
        assert max(letters, key=letters.get) == letter
    check_recognizer(model, "uz", texts=["qyz", "ҚЙЗ"])
    for language, message in {
        None: "set language",
        "de": "does not know",
        "en": "letters q",
    }.items():
        with pytest.raises(UserError, match=message):
            check_recognizer(model, language, texts=["q"])


def test_ctc_model_loads_without_its_language_model_and_says_how_sure_it_is(tmp_path):
    (heard,) = Recognizer(save_ctc(tmp_path, "abc"), None).recognise([NOISE])
    assert heard == ("c", pytest.approx(2 - np.log(np.exp(2) + 7), abs=1e-4), None, None)


def test_one_copy_of_the_weights_is_fetched(tmp_path, monkeypatch):
    import huggingface_hub
    from huggingface_hub.utils import filter_repo_objects

    save_ctc(hub := tmp_path / "hub", "abc")
    spare = ["model.fp32-00001-of-00002.safetensors", "pytorch_model.bin", "unigrams.txt"]
    for name in spare:
        (hub / name).touch()

    def download(repository, allow_patterns, **options):
        (snapshot := tmp_path / "snapshot").mkdir(exist_ok=True)
        for name in filter_repo_objects(
            [f.name for f in hub.iterdir()], allow_patterns=allow_patterns
        ):
            (snapshot / name).write_bytes((hub / name).read_bytes())
        return snapshot

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert list(Recognizer("owner/model", None).transcribe([NOISE])) == ["c"]
    assert not any((tmp_path / "snapshot" / name).exists() for name in spare)


def test_whisper_says_how_sure_it_is_and_which_language_it_hears(data):
    import torch
    import transformers

    folder = from_the_hub("openai/whisper-tiny")
    clips = [audio.load(str(data / f"ljspeech/wavs/LJ001-000{n}.wav"), SAMPLE_RATE) for n in (2, 4)]
    short, _ = Recognizer(str(folder), "en-GB", in_full=True).recognise(clips)
    (forced,) = Recognizer(str(folder), "uz", in_full=True).recognise(clips[:1])

    processor = transformers.AutoProcessor.from_pretrained(folder)
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(folder)
    processor.tokenizer.set_prefix_tokens("en", "transcribe", predict_timestamps=False)
    tokens = processor.tokenizer(f" {short.text}", return_tensors="pt").input_ids
    features = processor(clips[0], sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
    with torch.no_grad():
        logits = model(features, decoder_input_ids=tokens[:, :-1]).logits[0]
    languages = logits[0, list(model.generation_config.lang_to_id.values())].softmax(-1)
    logits[:, model.generation_config.suppress_tokens] = -torch.inf
    expected = -torch.nn.functional.cross_entropy(logits[3:], tokens[0, 4:])

    assert "comparatively modern" in short.text
    assert short.confidence == pytest.approx(float(expected), abs=0.01)
    assert (short.language, forced.language) == ("en", "en")
    assert forced.language_probability == pytest.approx(float(languages.max()), abs=1e-3)
    assert forced.confidence < short.confidence


def test_whisper_hears_all_of_a_clip_longer_than_its_window(data):
    clip = audio.load(str(data / "ljspeech/wavs/LJ001-0002.wav"), SAMPLE_RATE)
    last = audio.load(str(data / "ljspeech/wavs/LJ001-0008.wav"), SAMPLE_RATE)
    long = np.concatenate([clip, np.zeros(29 * SAMPLE_RATE, np.float32), last])
    whole, part = Recognizer(str(from_the_hub("openai/whisper-tiny")), None).recognise([long, clip])
    assert "modern" in whole.text and "surpassed" in whole.text and "surpassed" not in part.text
    assert (whole.language, -2 < whole.confidence < 0) == ("en", True)


@pytest.fixture(scope="module")
def speech(data):
    return [
        audio.load(str(data / f"ljspeech/wavs/LJ001-000{n}.wav"), SAMPLE_RATE) for n in (2, 4, 8)
    ]


def test_sampled_padding_is_close_to_transformers_full_padding(speech):
    import torch
    import transformers

    from voxrecipe.ops.listening.whisper_network import WhisperNetwork

    folder, clip = from_the_hub("openai/whisper-base"), speech[1]
    processor = transformers.AutoProcessor.from_pretrained(folder)
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(folder)
    network = WhisperNetwork(model.config.to_dict(), model.state_dict())
    processor.tokenizer.set_prefix_tokens("en", "transcribe", predict_timestamps=False)
    text = " produced the block books, which were the immediate predecessors of the true printed"
    tokens = torch.tensor(processor.tokenizer(text).input_ids[:-1])
    mel = processor(clip, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features

    def divergence(encoding):
        past = []
        logits = torch.cat([network.decode(token[None], [encoding], past) for token in tokens])
        return (expected.exp() * (expected - logits.log_softmax(1))).sum(1).mean()

    with torch.inference_mode():
        expected = model(mel, decoder_input_ids=tokens[None]).logits[0].log_softmax(1)
        assert abs(divergence(network.encode(mel[0], 3000))) < 1e-4
        short = network.encode(mel[0], len(clip) // 160)
        assert short.log_weights.numel() < 1500 / 2
        assert divergence(short) < min(0.005, divergence(short._replace(log_weights=None)) / 2)


def test_whisper_gives_a_clip_the_same_alone_and_in_any_batch(speech):
    recognizer = Recognizer(str(from_the_hub("openai/whisper-tiny")), "en")
    clips = [*speech, NOISE, NOISE[:0]]
    for clip, together in zip(clips, recognizer.recognise(clips), strict=True):
        (alone,) = recognizer.recognise([clip])
        assert alone == pytest.approx(together, abs=1e-4)


def test_a_doubtful_clip_is_heard_again_in_full(speech, monkeypatch):
    folder = str(from_the_hub("openai/whisper-tiny"))
    (full,) = Recognizer(folder, "en", in_full=True).recognise(speech[:1])
    recognizer = Recognizer(folder, "en")
    (sure,) = recognizer.recognise(speech[:1])
    assert sure.text == full.text and sure.confidence != full.confidence
    monkeypatch.setattr("voxrecipe.ops.listening.whisper._CLOSE_CALL", 100)
    assert list(recognizer.recognise(speech[:1])) == [full]


def test_whisper_that_lacks_a_tensor_is_refused(tmp_path):
    from safetensors.torch import load_file, save_file

    for file in from_the_hub("openai/whisper-tiny").iterdir():
        (tmp_path / file.name).symlink_to(file)
    tensors = load_file(weights := tmp_path / "model.safetensors")
    weights.unlink()
    with pytest.raises(UserError, match=r"has no model\.safetensors"):
        Recognizer(str(tmp_path), "en")
    del tensors["model.encoder.conv2.bias"]
    save_file(tensors, weights)
    with pytest.raises(UserError, match=r"lack encoder\.conv2\.bias"):
        list(Recognizer(str(tmp_path), "en").recognise([NOISE]))


@pytest.mark.cuda
def test_whisper_in_half_precision_on_a_gpu_writes_the_cpu_s_text(speech, monkeypatch):
    folder = str(from_the_hub("openai/whisper-base"))
    on_gpu = list(Recognizer(folder, "en").transcribe(speech))
    monkeypatch.setattr("voxrecipe.ops.listening.recognition.best_device", lambda step: "cpu")
    assert on_gpu == list(Recognizer(folder, "en").transcribe(speech))
