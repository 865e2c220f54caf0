"""Each way in which a voice's export goes wrong is caught and named."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from tests.ops.families.vits.support import edit_json, export, save_voice
from tests.ops.training.support import needs_coqui
from tests.support import step

pytestmark = [pytest.mark.slow, needs_coqui]


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    folder = tmp_path_factory.mktemp("good")
    model = save_voice(folder / "voice", "abcdefghijklmnoиуй ,.", speakers=["ann", "bob"])
    return SimpleNamespace(model=model, checkpoint=folder / "voice", file=export("voice", folder))


def in_graph(change):
    def apply(file):
        import onnx

        model = onnx.load(file)
        change(model)
        onnx.save(model, file)

    return apply


def in_json(change):
    return lambda file: edit_json(file.with_name(f"{file.name}.json"), change)


def in_tokens(change):
    def apply(file):
        tokens = file.with_name("tokens.txt")
        tokens.write_text(change(tokens.read_text("utf-8")), "utf-8")

    return apply


def metadata(**changes):
    def change(model):
        import onnx

        keys = {entry.key: entry.value for entry in model.metadata_props} | changes
        onnx.helper.set_model_props(model, {key: keys[key] for key in keys if keys[key]})

    return in_graph(change)


def weight(part, change):
    def apply(model):
        from onnx import numpy_helper

        tensor = next(t for t in model.graph.initializer if part in t.name and len(t.dims) > 1)
        tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor)), tensor.name))

    return in_graph(apply)


def overridden(name, keep, constant):
    """The graph takes `name * keep + constant` for its input `name`."""

    def change(model):
        from onnx import helper, numpy_helper

        for node in model.graph.node:
            node.input[:] = ["baked" if each == name else each for each in node.input]
        kind = np.float32 if name == "scales" else np.int64
        for id, values in (("keep", keep), ("constant", constant)):
            model.graph.initializer.append(numpy_helper.from_array(np.array(values, kind), id))
        model.graph.node.insert(0, helper.make_node("Add", ["kept", "constant"], ["baked"]))
        model.graph.node.insert(0, helper.make_node("Mul", [name, "keep"], ["kept"]))

    return in_graph(change)


def cut_output(model):
    from onnx import helper, numpy_helper

    (last,) = (node for node in model.graph.node if "output" in node.output)
    last.output[0] = "whole"
    for name, value in (("start", 0), ("end", 3000), ("axis", 2)):
        model.graph.initializer.append(numpy_helper.from_array(np.array([value]), name))
    model.graph.node.append(
        helper.make_node("Slice", ["whole", "start", "end", "axis"], ["output"])
    )


def rename_input(model):
    model.graph.input[1].name = "lengths"


def swap_inputs(model):
    model.graph.input.append(model.graph.input.pop(1))


def fix_input_length(model):
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 100


def swap_ids(file):
    def swap(content):
        table = content["phoneme_id_map"]
        table["a"], table["b"] = table["b"], table["a"]

    in_json(swap)(file)
    in_tokens(lambda text: text.translate(str.maketrans("ab", "ba")))(file)


FAULTS = {
    "cut short": (lambda file: file.write_bytes(file.read_bytes()[:5000]), "file.format"),
    "a Git LFS pointer": (lambda file: file.write_text("version https://git-lfs"), "file.format"),
    "a renamed input": (in_graph(rename_input), "interface.input input_lengths"),
    "inputs out of order": (in_graph(swap_inputs), "interface.order"),
    "a fixed input length": (in_graph(fix_input_length), "length.frozen input"),
    "a frozen output length": (in_graph(cut_output), "length.frozen output"),
    "baked noise": (overridden("scales", [0, 1, 1], [0.667, 0, 0]), "scales.baked noise_scale"),
    "dead noise": (overridden("scales", [0, 1, 1], [0, 0, 0]), "scales.baked noise_scale"),
    "a baked length": (overridden("scales", [1, 0, 1], [0, 1, 0]), "scales.baked length_scale"),
    "baked duration noise": (overridden("scales", [1, 1, 0], [0, 0, 1]), "scales.baked noise_w"),
    "an ignored speaker": (overridden("sid", [0], [0]), "speakers.ignored sid"),
    "no sample rate": (metadata(sample_rate=None), "sherpa.metadata sample_rate"),
    "another comment": (metadata(comment="mine"), "sherpa.metadata comment"),
    "no use_eos_bos": (metadata(use_eos_bos=None), "sherpa.metadata use_eos_bos"),
    "a blank that is a letter": (metadata(blank_id="7"), "runtime.sherpa"),
    "two sample rates": (metadata(sample_rate="16000"), "files.agree sample_rate"),
    "a repeated token": (in_tokens(lambda text: text + "a 9\n"), "sherpa.tokens tokens.txt:"),
    "no tokens.txt": (lambda file: file.with_name("tokens.txt").unlink(), "sherpa.tokens"),
    "another voice's tokens": (in_tokens(lambda text: "a 3\nb 4\n"), "files.agree tokens.txt"),
    "a phoneme type that Piper lacks": (
        in_json(lambda content: content.update(phoneme_type="PhonemeType.ESPEAK")),
        "piper.json",
    ),
    "no espeak field": (in_json(lambda content: content.pop("espeak")), "piper.json"),
    "no BOS": (in_json(lambda content: content["phoneme_id_map"].pop("^")), "piper.json"),
    "one speaker stated": (in_json(lambda c: c.update(num_speakers=1)), "piper.speakers"),
    "too many speakers": (in_json(lambda c: c.update(num_speakers=9)), "speakers.range"),
    "an id too high": (
        in_json(lambda c: c["phoneme_id_map"].update({"§": [999]})),
        "symbols.range",
    ),
    "no breve": (in_json(lambda c: c["phoneme_id_map"].pop("\u0306")), "piper.symbols"),
    "NaN": (weight("conv_post", lambda values: values * np.nan), "tensor.finite"),
    "silence": (weight("conv_post", np.zeros_like), "run.finite"),
}
ONLY_AGAINST_THE_CHECKPOINT = {
    "swapped ids": (swap_ids, "parity.stage text_encoder"),
    "swapped speakers": (
        in_json(lambda c: c.update(speaker_id_map={"ann": 1, "bob": 0})),
        "checkpoint.settings speaker ann",
    ),
    "text encoder": (weight("ffn_layers", np.flip), "parity.stage text_encoder"),
    "durations": (weight("duration_predictor.pre", np.flip), "parity.stage durations"),
    "flow": (weight("flow.flows.1.post", np.flip), "parity.stage flow"),
    "decoder": (weight("conv_post", np.flip), "parity.stage decoder"),
}


@pytest.mark.parametrize("name", FAULTS | ONLY_AGAINST_THE_CHECKPOINT)
def test_a_broken_export_is_named(project, good, name):
    damage, finding = (FAULTS | ONLY_AGAINST_THE_CHECKPOINT)[name]
    file = shutil.copytree(good.file.parent, project.folder / "voice") / good.file.name
    damage(file)
    options = [] if name in FAULTS else ["--checkpoint", good.checkpoint]
    assert f"FAIL {finding}" in project.cli("verify", file, *options, expect=1).stdout


def test_a_good_file_passes_and_says_how_much_was_proved(project, good):
    (alone,) = project.cli("verify", good.file, "--json", "--strict").json["files"]
    assert alone["evidence"] == "none"
    assert {"runtime.piper", "runtime.sherpa", "scales.baked"} < {c["id"] for c in alone["checks"]}
    assert "parity.budget" in project.cli("verify", good.file, "--max-error=1", expect=1).stdout

    options = ["--checkpoint", good.checkpoint, "--json", "--max-error=1e-4"]
    (proved,) = project.cli("verify", good.file, *options).json["files"]
    stages = [layer["layer"] for layer in proved["layers"]]
    assert stages == ["text_encoder", "durations", "flow", "decoder", "samples"]


def test_coqui_s_own_export_lacks_what_both_runtimes_need(project, good):
    good.model.export_onnx(str(project.folder / "coqui.onnx"), verbose=False)
    said = project.cli("verify", "coqui.onnx", expect=1).stdout
    assert "FAIL piper.json coqui.onnx.json: missing" in said
    assert "WARN sherpa.metadata: the file has none, which ends sherpa-onnx's process" in said


def test_a_changed_side_file_is_verified_again(project, good):
    file = shutil.copytree(good.file.parent, project.folder / "voice") / good.file.name
    project.write(step("check", "verify", model=file))
    project.run()
    FAULTS["a repeated token"][0](file)
    assert "did not pass sherpa.tokens" in project.run(expect=1).stderr
