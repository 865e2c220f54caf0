"""Every tensor against the checkpoint: what converters rightly do, and what they get wrong."""

import json
import re

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.cpp_check.encoders import SMALL, findings
from tests.cpp_check.gguf_writer import File, Tensor, Type, Value
from tests.cpp_check.models import (
    CONFIG,
    HEADS,
    LLAMA_LAYER,
    WIDTH,
    Model,
    convert,
    file_of,
    interleave,
    layers,
    llama,
    llama_cpp_names,
    qwen3_tts,
    random_tensors,
)
from tests.cpp_check.ports import PORTS
from voxrecipe.cpp_check import verify_together

TYPES = [Type.F32, Type.F16, Type.BF16, Type.Q8_0, Type.Q5_1, Type.Q5_0, Type.Q4_1, Type.Q4_0]
QUERY, OUT, TABLE = "blk.1.attn_q.weight", "blk.1.attn_output.weight", "token_embd.weight"
GATE, UP, NORM = "blk.1.ffn_gate.weight", "blk.1.ffn_up.weight", "blk.1.ffn_norm.weight"


@pytest.fixture
def check_all(tmp_path):
    def check(model, *files, **options):
        checkpoint = model.save(tmp_path / "checkpoint") if isinstance(model, Model) else model
        paths = [file.write(tmp_path / f"{i}.gguf") for i, file in enumerate(files)]
        return verify_together(paths, checkpoint=checkpoint, **options)

    return check


@pytest.fixture
def check(check_all):
    return lambda model, file, **options: check_all(model, file, **options)[0]


@pytest.fixture
def assert_proved(check):
    def assert_proved(model, file):
        report = check(model, file, complete=True, strict=True)
        assert report.ok and report.coverage.proved == len(file.tensors), report.text

    return assert_proved


def assert_only(report, expected, id="checkpoint.values"):
    """`expected` has words of each finding, by its subject."""
    found = {subject: text for (each, subject), text in findings(report).items() if each == id}
    assert not report.ok and found.keys() == expected.keys(), report.text
    for subject, words in expected.items():
        assert words in found[subject], report.text


def edited(name, edit):
    return lambda file, right: file.tensors.update(
        {name: Tensor.of(edit(right.tensors[name].values.copy()), file.tensors[name].type)}
    )


def with_row(index, row):
    def edit(values):
        values[index] = row(values)
        return values

    return edit


def natural_order(rows):
    return rows[np.argsort(interleave(np.arange(len(rows)), HEADS))]


FAULTS = {
    "transposed": (edited(OUT, np.transpose), {OUT: "transposed"}),
    "transposed, not square": (edited(UP, np.transpose), {UP: "transposed"}),
    "axes relabelled": (edited(UP, lambda w: w.reshape(w.shape[::-1])), {UP: "relabelled"}),
    "roles swapped": (
        lambda file, _: file.swap(GATE, UP),
        {GATE: f"swapped with {UP}", UP: f"swapped with {GATE}"},
    ),
    "another layer's": (
        lambda file, _: file.tensors.update({QUERY: file.tensors["blk.0.attn_q.weight"]}),
        {QUERY: "holds the values of blk.0.attn_q.weight"},
    ),
    "a layer too many": (
        lambda file, _: file.tensors.update({"blk.3.ffn_up.weight": file.tensors[UP]}),
        {"blk.3.ffn_up.weight": "another layer"},
    ),
    "scaled": (edited(UP, lambda w: w * 100), {UP: "times too large"}),
    "offset": (edited(NORM, lambda w: w + 1), {NORM: "1 added to every value"}),
    "zeroed": (edited(UP, np.zeros_like), {UP: "zeroed"}),
    "not interleaved": (edited(QUERY, natural_order), {QUERY: "rows not interleaved"}),
    "needlessly interleaved": (
        edited(OUT, lambda w: interleave(w, HEADS)),
        {OUT: "rows interleaved"},
    ),
    "one row": (edited(TABLE, with_row(17, lambda w: w[18])), {TABLE: "row 17 of 96 is wrong"}),
    "one value": (edited(NORM, with_row(5, lambda w: w[5] * 1.001)), {NORM: "value 5 of 64"}),
    "NaN": (edited(NORM, with_row(5, lambda w: np.nan)), {NORM: "inf or NaN"}),
    "rows cut off": (edited(TABLE, lambda w: w[:48]), {TABLE: "only some of its rows"}),
    "narrowed on the way": (edited(NORM, np.float16), {NORM: "rounded to f16"}),
}


@pytest.mark.parametrize("type", TYPES, ids=lambda type: type.name)
def test_a_right_file_is_proved_and_its_errors_are_numpys(check, type):
    file, exact = convert(llama(), type), convert(llama(), Type.F32)
    report = check(llama(), file, complete=True, strict=True)
    assert report.ok and report.evidence == "checkpoint", report.text
    assert "30 of 30 tensors proved" in report.text
    errors = {tensor.tensor: tensor.error for tensor in report.tensors}
    assert list(errors.values()) == sorted(errors.values(), reverse=True)
    for name, tensor in exact.tensors.items():
        distance = np.linalg.norm(file.tensors[name].values - tensor.values)
        assert errors[name] == pytest.approx(distance / np.linalg.norm(tensor.values), rel=1e-4)


@pytest.mark.parametrize("type", [Type.F16, Type.Q8_0, Type.Q4_0], ids=lambda type: type.name)
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_by_tensor_and_cause(check, name, type):
    plant, expected = FAULTS[name]
    plant(file := convert(llama(), type), convert(llama(), Type.F32))
    assert_only(report := check(llama(), file), expected)
    assert report.coverage.wrong == len(expected)
    assert {tensor.tensor for tensor in report.tensors if not tensor.proved} == expected.keys()


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (Type.Q4_0, Type.Q8_0, "quantised twice"),
        (Type.Q5_1, Type.Q8_0, ""),
        (Type.Q4_0, Type.Q5_0, ""),
    ],
)
def test_each_type_is_held_to_its_own_error(check, first, second, words):
    file = convert(llama(), first)
    file.change(UP, type=second)
    assert_only(check(llama(), file), {UP: words})


@pytest.mark.parametrize("scale", [1e-7, 1e-5, 1e3])
@pytest.mark.parametrize("type", TYPES, ids=lambda type: type.name)
def test_outliers_and_extreme_scales_raise_no_alarm(assert_proved, type, scale):
    values = np.float32(np.random.default_rng(0).standard_t(3, (256, 96)) * scale).clip(-6e4, 6e4)
    values[3] = 0
    assert_proved(Model({"w": values}), file_of("new", {"w": values}, type))


def test_an_importance_matrix_may_clip_an_outlier(check):
    values = random_tensors({"w": (512, 256)})["w"]
    clipped = values.copy()
    values[3, 7], clipped[3, 7] = 1.5, 0.6
    assert check(Model({"w": values}), file_of("new", {"w": clipped}, Type.Q5_0)).ok
    assert not check(Model({"w": values}), file_of("new", {"w": clipped}, Type.Q8_0)).ok
    assert not check(Model({"w": clipped}), file_of("new", {"w": values}, Type.Q5_0)).ok


@pytest.mark.parametrize("name", [UP, TABLE, "output.weight"])
def test_a_missing_tensor_is_named_as_the_file_would(check, name):
    del (file := convert(llama())).tensors[name]
    assert_only(report := check(llama(), file), {name: "absent"}, "checkpoint.missing")
    assert report.coverage.missing == 1


@pytest.mark.parametrize(("part", "count"), [("vision_tower", 8), ("pooler", 1)])
def test_any_models_whole_part_may_be_left_out(check, part, count):
    model = llama()
    model.weights |= random_tensors(layers(f"{part}.layers.", {"dense": (4, 4)}, count))
    report = check(model, convert(llama()), strict=True)
    assert (report.ok, report.coverage.absent_parts, report.coverage.missing) == (
        True,
        [part],
        count,
    )


def test_an_unexplained_tensor_is_never_proved(check):
    file = convert(llama())
    file.tensors["extra"] = Tensor.of(np.arange(64.0), Type.F32)
    report = check(llama(), file)
    assert report.ok and (report.coverage.proved, report.coverage.unexplained) == (30, 1)
    assert set(findings(report, "warn")) == {("checkpoint.unexplained", "extra")}
    assert_only(check(llama(), file, complete=True), {"extra": ""}, "checkpoint.unexplained")


@pytest.mark.parametrize("seed_of_norms", [0, 1])
def test_another_models_checkpoint_gets_one_line(check, seed_of_norms):
    other = llama(seed=1)
    other.weights |= {k: v for k, v in llama(seed_of_norms).weights.items() if "norm" in k}
    other.config["rope_theta"] = 5.0
    report = check(other, convert(llama()))
    assert_only(report, {"": "another model"}, "checkpoint.model")
    assert len(report.text.splitlines()) == 2


def test_a_fine_tuning_gets_one_line_too(check):
    noise = llama(seed=1).weights
    tuned = Model({k: v + noise[k] / 50 for k, v in llama().weights.items()}, CONFIG)
    assert_only(check(tuned, convert(llama())), {"": "fine-tuning"}, "checkpoint.model")


@pytest.mark.parametrize("in_checkpoint", [False, True])
@pytest.mark.parametrize("in_file", [False, True])
def test_a_tied_head_may_be_on_either_side(assert_proved, in_checkpoint, in_file):
    model = llama()
    model.weights["lm_head.weight"] = model.weights["model.embed_tokens.weight"]
    file = convert(model)
    in_checkpoint or model.weights.pop("lm_head.weight")
    in_file or file.tensors.pop("output.weight")
    assert_proved(model, file)


def test_a_tied_head_does_not_stand_in_for_the_table(check):
    model = llama()
    del model.weights["lm_head.weight"]
    file = convert(model)
    file.tensors["output.weight"] = file.tensors.pop(TABLE)
    assert_only(check(model, file), {TABLE: "absent"}, "checkpoint.missing")


def test_a_vocabulary_may_be_padded_with_zeros_or_cut_to_its_tokens(check, assert_proved):
    file, right = convert(llama()), convert(llama(), Type.F32)
    edited(TABLE, lambda w: np.pad(w, [(0, 32), (0, 0)]))(file, right)
    assert_proved(llama(), file)
    edited(TABLE, lambda w: np.pad(w, [(0, 1), (0, 0)], constant_values=1))(file, right)
    assert_only(check(llama(), file), {TABLE: "row 96 of 97"})
    edited(TABLE, lambda w: w[:90])(file, right)
    file.keys["tokenizer.ggml.tokens"] = (Value.STRING, list(map(str, range(90))))
    assert_proved(llama(), file)


@pytest.mark.parametrize("architecture", ["qwen2", "qwen3"])
def test_qwen_is_not_interleaved(check, assert_proved, architecture):
    assert_proved(llama(), file := convert(llama(), architecture=architecture))
    for name in (queries := [name for name in file.tensors if "attn_q" in name]):
        file.change(name, lambda w: interleave(w, HEADS))
    assert_only(check(llama(), file), dict.fromkeys(queries, "rows interleaved"))


def test_gpt2s_matrices_must_be_transposed(check, assert_proved):
    modules = {"ln_1": (WIDTH,), "attn.c_attn": (WIDTH, 192), "attn.c_proj": (WIDTH, WIDTH)}
    weights = random_tensors(layers("h.", modules) | {"wte.weight": (9, WIDTH)})
    named = llama_cpp_names(weights, "gpt2")
    file = file_of("gpt2", {k: v.T if "blk" in k else v for k, v in named.items()}, Type.Q8_0)
    model = Model(weights | {"h.0.attn.bias": np.tri(8, dtype=np.float32)[None, None]})
    assert_proved(model, file)
    file.tensors[OUT] = Tensor.of(named[OUT], Type.Q8_0)
    assert_only(check(model, file), {OUT: "not transposed"})


@pytest.mark.parametrize(
    ("architecture", "prefix", "modules"),
    [
        ("phi3", "model.layers.", "self_attn.qkv_proj self_attn.o_proj mlp.gate_up_proj"),
        ("phi2", "model.layers.", "self_attn.q_proj self_attn.dense mlp.fc1 mlp.fc2"),
        ("falcon", "transformer.h.", "self_attention.dense mlp.dense_h_to_4h mlp.dense_4h_to_h"),
        ("bert", "encoder.layer.", "attention.self.key attention.output.dense output.dense"),
    ],
)
def test_names_are_those_of_the_gguf_package(check, assert_proved, architecture, prefix, modules):
    model = Model(random_tensors(layers(prefix, dict.fromkeys(modules.split(), (32, 32)), 1)))
    assert_proved(
        model, file := file_of(architecture, llama_cpp_names(model.weights, architecture))
    )
    # With one layer, only the names can show that each holds the next one's values.
    names, tensors = list(file.tensors), list(file.tensors.values())
    file.tensors = dict(zip(names, tensors[1:] + tensors[:1], strict=True))
    assert_only(check(model, file), dict.fromkeys(names, "holds the values of"))


def test_projections_may_be_fused_or_split_and_experts_stacked(check, assert_proved):
    apart = random_tensors(layers("model.layers.", LLAMA_LAYER, 1))
    q, k, v = (apart[f"model.layers.0.self_attn.{each}_proj.weight"] for each in "qkv")
    apart = {name: values for name, values in apart.items() if re.search("[qkv]_proj", name)}
    name = "blk.0.attn_qkv.weight"
    assert_proved(Model(apart), file_of("new", {name: np.concatenate([q, k, v])}))
    report = check(Model(apart), file_of("new", {name: np.concatenate([q, v, k])}))
    assert_only(report, {name: "wrong order"})

    fused = Model({"model.layers.0.self_attn.qkv_proj.weight": np.concatenate([q, k, v])}, CONFIG)
    assert_proved(fused, file := file_of("new", llama_cpp_names(apart, "llama")))
    file.swap("blk.0.attn_k", "blk.0.attn_v")
    assert_only(check(fused, file), {f"blk.0.attn_{each}.weight": "swapped" for each in "kv"})

    experts = random_tensors(layers("model.layers.0.mlp.experts.", {"up_proj": (8, 32)}, 12))
    stack = np.stack(list(experts.values()))
    for name in ("blk.0.ffn_up_exps.weight", "unheard_of"):
        assert_proved(Model(experts), file_of("new", {name: stack}))
        assert_only(check(Model(experts), file_of("new", {name: stack[::-1]})), {name: "order"})


@pytest.mark.parametrize("dim", [0, 2])
def test_weight_norm_must_be_folded(check, assert_proved, dim):
    import torch

    conv = torch.nn.utils.parametrizations.weight_norm(
        torch.nn.Conv1d(8, 16, 3, bias=False), dim=dim
    )
    conv.parametrizations.weight.original0.data.uniform_(1, 2)
    model = Model({f"dec.{k}": v.numpy() for k, v in conv.state_dict().items()})
    for name in ("dec.weight", "unheard_of"):
        assert_proved(model, file_of("new", {name: conv.weight.detach().numpy()}))
    direction = model.weights["dec.parametrizations.weight.original1"]
    assert_only(
        check(model, file_of("new", {"dec.weight": direction})), {"dec.weight": "not folded"}
    )


def test_llama_3s_rope_factors_must_be_there(check, assert_proved):
    from transformers import LlamaConfig
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    model, file = llama(), convert(llama())
    scaling = {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0}
    scaling |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 1024}
    model.config["rope_scaling"] = scaling
    assert_only(check(model, file), {"rope_freqs.weight": "rope_scaling"}, "checkpoint.missing")
    scaled, _ = ROPE_INIT_FUNCTIONS["llama3"](LlamaConfig(**model.config), "cpu")
    factors = 100000.0 ** -(np.arange(8) / 8) / scaled.numpy()
    file.tensors["rope_freqs.weight"] = Tensor.of(factors, Type.F32)
    assert_proved(model, file)


class TestUnknownNames:
    @pytest.fixture
    def file(self):
        modules = {f"{name}.weight": f"m{i}" for i, name in enumerate(LLAMA_LAYER)}
        tensors = {}
        for name, values in llama().weights.items():
            layer = re.fullmatch(r"model\.layers\.(\d)\.(.*)", name)
            tensors[f"net.{layer[1]}.{modules[layer[2]]}" if layer else f"x_{name}"] = values
        return file_of("new", tensors, Type.Q8_0)

    def test_sources_are_found_by_values(self, assert_proved, file):
        assert_proved(llama(), file)

    @pytest.mark.parametrize("other", ["net.2.m6", "net.1.m7"])
    def test_the_wrong_layer_or_role_is_a_fault(self, check, file, other):
        file.swap("net.1.m6", other)
        assert_only(check(llama(), file), {"net.1.m6": other, other: "net.1.m6"})

    def test_a_role_that_the_name_states_counts_in_every_layer(self, check, file):
        file.tensors = {k.replace("m6", "ffn_up.weight"): v for k, v in file.tensors.items()}
        expected = {f"net.{n}.ffn_up.weight": "another role" for n in range(3)}
        assert_only(check(llama(), file), expected)

    def test_damage_is_told_from_the_neighbours(self, check, file):
        file.change("net.1.m6", lambda w: w * 100)
        assert_only(check(llama(), file), {"net.1.m6": "100 times too large"})

    def test_another_order_fails_in_one_layer_and_is_unexplained_in_all(self, check, file):
        for n in range(3):
            weight = llama().weights[f"model.layers.{n}.self_attn.o_proj.weight"]
            file.tensors[f"net.{n}.m4"] = Tensor.of(weight.T, Type.Q8_0)
            if n == 0:
                assert_only(check(llama(), file), {"net.0.m4": "transposed"})
        report = check(llama(), file)
        assert report.ok and (report.coverage.proved, report.coverage.unexplained) == (27, 3)

    def test_equal_norms_are_not_taken_for_one_another(self, assert_proved, file):
        model, ones = llama(), np.ones(WIDTH, np.float32)
        model.weights |= {k: ones for k, v in model.weights.items() if v.ndim == 1}
        for name in [k for k, tensor in file.tensors.items() if len(tensor.shape) == 1]:
            file.tensors[name] = Tensor.of(ones, Type.F32)
        assert_proved(model, file)

    def test_a_split_must_be_whole(self, check, assert_proved):
        model = Model(random_tensors({"fused": (24, 32)}))
        parts = dict(zip("abc", np.split(model.weights["fused"], [12, 18]), strict=True))
        assert_proved(model, file := file_of("new", parts))
        del file.tensors["b"]
        assert_only(check(model, file), {"fused": "partly absent"}, "checkpoint.missing")


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("{}.block_count", 2, "num_hidden_layers 3"),
        ("{}.attention.head_count", 8, "num_attention_heads 4"),
        ("{}.attention.head_count_kv", None, "will use 4"),
        ("{}.rope.freq_base", 10000.0, "rope_theta 100000"),
        ("{}.rope.freq_base", None, "will use 10000"),
        ("{}.attention.layer_norm_rms_epsilon", 1e-6, "rms_norm_eps 1e-05"),
        ("tokenizer.ggml.eos_token_id", 0, "eos_token_id 2"),
    ],
)
def test_size_keys_are_those_of_the_config(check, architecture, key, value, words):
    file, key = convert(llama(), architecture=architecture), key.format(architecture)
    kind, _ = file.keys.pop(key)
    file.keys |= {} if value is None else {key: (kind, value)}
    assert_only(check(llama(), file), {key: words}, "checkpoint.settings")


def test_the_end_token_may_be_the_tokenizers(check, tmp_path):
    folder, file = llama().save(tmp_path / "chat"), convert(llama())
    settings = {"eos_token": {"content": "<end>"}, "model_max_length": int(1e30)}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    file.keys["tokenizer.ggml.tokens"] = (Value.STRING, ["a", "<end>"])
    file.keys["tokenizer.ggml.eos_token_id"] = (Value.UINT32, 1)
    assert check(folder, file, strict=True).ok


def test_splits_are_one_model_and_alternatives_are_not(check_all, tmp_path):
    whole = convert(llama())
    tensors = list(whole.tensors.items())
    first, second = File(whole.keys, dict(tensors[:9])), File({}, dict(tensors[9:]))
    paths = [
        file.write(tmp_path / f"m-0000{n}-of-00002.gguf") for n, file in [(2, second), (1, first)]
    ]
    checkpoint = llama().save(tmp_path / "sharded", shards=3)
    reports = verify_together(paths, checkpoint=checkpoint, complete=True, strict=True)
    assert [report.ok for report in reports] == [True, True]
    assert [report.ok for report in check_all(checkpoint, whole, first)] == [True, False]


class TestQwen3Tts:
    @pytest.fixture
    def model(self, small, tmp_path):
        talker, generator = qwen3_tts(tmp_path / "qwen", small.weights)
        mmproj = PORTS["llama.cpp"].file(File.foreign(small.weights), SMALL)
        del mmproj.tensors["a.gen.first.weight"], mmproj.tensors["talker.last.weight"]
        mmproj.tensors |= generator.tensors
        return tmp_path / "qwen", talker, mmproj

    def test_the_two_files_are_complete_together(self, check_all, model):
        reports = check_all(*model, complete=True, strict=True, max_error=0.02)
        assert [(each.ok, each.coverage.proved) for each in reports] == [(True, 30), (True, 82)]

    def test_an_absent_part_is_stated_and_fails_when_all_must_be_there(self, check, model):
        folder, _, mmproj = model
        report = check(folder, mmproj, strict=True)
        assert report.ok and "Wholly absent: talker" in report.text
        assert_only(check(folder, mmproj, complete=True), {"talker": "no file"}, "checkpoint.part")

    def test_the_talker_needs_an_end_token(self, check, model):
        del model[1].keys[key := "tokenizer.ggml.eos_token_id"]
        assert_only(check(*model[:2]), {key: "absent"}, "checkpoint.settings")

    def test_the_mmproj_file_needs_its_own_copy_of_the_codec_table(self, check_all, model):
        del model[2].tensors[name := "a.gen.code.out_embd.weight"]
        assert_only(check_all(*model)[1], {name: "absent"}, "checkpoint.missing")

    def test_a_part_that_the_checkpoint_lacks_is_not_proved(self, check, model):
        folder, _, mmproj = model
        report = check(folder / "model.safetensors", mmproj, strict=True)
        assert report.ok and report.coverage.unexplained == 3
        assert not check(folder / "model.safetensors", mmproj, complete=True).ok

    def test_what_llama_cpp_derives_must_be_derived(self, check_all, model):
        folder, talker, mmproj = model
        alpha = "a.gen.wav.dac.post_snake.alpha"
        mmproj.change(heads := "a.gen.code.head.weight", lambda stack: np.roll(stack, 1, 0))
        talker.change(TABLE, with_row(299, lambda table: table[0]))
        talker.keys["tokenizer.ggml.eos_token_id"] = (Value.UINT32, 7)
        raw = load_file(folder / "speech_tokenizer" / "model.safetensors")
        mmproj.tensors[alpha] = Tensor.of(raw["decoder.decoder.5.alpha"], Type.F32)
        first, second = check_all(folder, talker, mmproj)
        assert_only(first, {TABLE: "row 299 of 340"})
        assert_only(first, {"tokenizer.ggml.eos_token_id": "307"}, "checkpoint.settings")
        assert_only(second, {alpha: "exp() not applied", heads: "wrong order"})

    def test_the_encoder_is_run_against_the_checkpoint_without_pytorch(self, check, model):
        folder, _, mmproj = model
        mmproj.change(name := "a.blk.2.conv_pw1.weight", lambda w: w.transpose(1, 0, 2))
        assert_only(report := check(folder, mmproj), {name: "transposed"})
        assert_only(report, {"blocks.2": f"Cause: {name} transposed"}, "parity.layer")


def test_without_a_checkpoint_a_file_with_no_encoder_is_scanned(check):
    report = check(None, file := convert(llama()), strict=True)
    assert (report.ok, report.evidence, report.coverage) == (True, "none", None)
    assert "not proved" in report.text
    assert not check(None, file, max_error=1).ok and not check(None, file, complete=True).ok
    file.change(UP, lambda w: w * np.nan)
    assert set(findings(check(None, file))) == {("tensor.finite", UP)}
