import json

import numpy as np
import pytest

from tests.support import from_the_hub
from voxrecipe.ops.corpus import audio
from voxrecipe.ops.listening import SAMPLE_RATE
from voxrecipe.ops.listening.recognition import Recognizer, check_recognizer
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
        assert max(recognizer.letters, key=recognizer.letters.get) == letter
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
    short, _ = Recognizer(str(folder), "en-GB").recognise(clips)
    (forced,) = Recognizer(str(folder), "uz").recognise(clips[:1])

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
