import json
import shutil
import sys
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import save_file

from tests.ops.tokenize.support import Job, wait_for, write_clip

pytestmark = pytest.mark.slow


@pytest.fixture
def emova(project, monkeypatch):
    model = project.folder / "emova"
    model.mkdir()
    shutil.copy(Path(__file__).with_name("emova_stand_in.py"), model / "stand_in.py")
    classes = {"AutoConfig": "stand_in.StandInConfig", "AutoModel": "stand_in.StandIn"}
    config = {"model_type": "EMOVASpeechTokenizer", "auto_map": classes}
    (model / "config.json").write_text(json.dumps(config))
    save_file({"weight": torch.zeros(1)}, model / "model.safetensors", {"format": "pt"})
    monkeypatch.setenv("HF_MODULES_CACHE", str(project.folder / "modules"))
    monkeypatch.setenv("STAND_IN_CALLS", str(project.folder / "calls"))
    (project.folder / "calls").touch()
    settings = {"python": sys.executable, "trust_remote_code": True, "workers": 1}
    job = Job(project, data="corpus", tokenizer=model, output_root="root", **settings)
    write_clip(job.corpus / "good.wav")
    return job


def callers(job):
    """The worker's process id at each call of `encode`."""
    return [int(pid) for pid in (job.project.folder / "calls").read_text().split()]


def test_one_worker_serves_strings_tensors_and_other_formats(emova):
    write_clip(emova.corpus / "tensor.wav", seconds=2)
    write_clip(emova.corpus / "other.flac", seconds=3)
    write_clip(emova.corpus / "raises.wav", seed=4)
    assert emova.counts(expect=1) == (3, 0, 1)
    assert "raises.wav: RuntimeError: no backend" in emova.stderr
    assert emova.tokens("good.wav").tolist() == [[240, 240, 4095]]
    assert emova.tokens("tensor.wav").tolist() == [[240, 480, 4095]]
    assert emova.tokens("tensor.wav").dtype == torch.int64
    assert emova.tokens("other.flac").tolist() == [[160, 480, 4095]]
    [worker] = set(callers(emova))
    assert not psutil.pid_exists(worker)

    result = emova.project.cli("decode", emova.file("good.wav"), expect=2)
    assert "only Mimi, EnCodec and DAC" in result.stderr


def test_a_worker_that_dies_or_stalls_costs_one_clip(emova):
    for seed, name in enumerate(["dies", "stalls", "then", "these"], 1):
        write_clip(emova.corpus / f"{name}.wav", seed)
    assert emova.counts(timeout=3, on_error="skip") == (3, 0, 2)
    assert described(emova) == ["emova", 16000, 640, 4096]
    assert "died with status 3" in emova.stderr and "no answer in 3 s" in emova.stderr
    assert emova.failed() == [str(emova.corpus / name) for name in ("dies.wav", "stalls.wav")]
    assert not any(map(psutil.pid_exists, callers(emova)))
    emova.run("--dry-run", timeout=3, on_error="skip")
    assert emova.step["status"] == "pending", "those two deserve another try"


def test_a_fault_that_hits_every_clip_stops_the_step(emova, monkeypatch):
    monkeypatch.setenv("STAND_IN_BROKEN", "1")
    for seed in range(1, 30):
        write_clip(emova.corpus / f"{seed}.wav", seed)
    emova.run(on_error="skip", expect=1)
    assert "fails on every clip" in emova.stderr
    assert len(callers(emova)) < 10


def test_an_interpreter_that_cannot_load_the_model_gets_one_message(emova):
    bare = emova.project.folder / "bare-python"
    bare.write_text(f'#!/bin/sh\nexec "{sys.executable}" -I -S "$@"\n')
    bare.chmod(0o755)
    emova.run(python=bare, on_error="skip", expect=1)
    assert emova.stderr.count("No module named 'transformers'") == 1
    assert not emova.root.exists()


@pytest.mark.parametrize("lacking", [{"trust_remote_code": False}, {"python": None}])
def test_remote_code_needs_consent_and_an_interpreter(emova, lacking):
    emova.run(expect=2, **lacking)
    assert next(iter(lacking)) in emova.stderr
    assert not (emova.project.folder / "modules").exists()


def test_a_stuck_worker_does_not_outlive_a_killed_run(emova):
    (emova.corpus / "good.wav").rename(emova.corpus / "stalls.wav")
    emova.write()
    process = emova.project.spawn("run", "recipe.yaml")
    wait_for(lambda: callers(emova), process)
    worker = psutil.Process(callers(emova)[0])
    process.kill()
    process.communicate()
    gone, alive = psutil.wait_procs([worker], timeout=5)
    assert gone or alive[0].status() == psutil.STATUS_ZOMBIE


def reconfigure(job, **changes):
    file = job.params["tokenizer"] / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def described(job):
    info = json.loads(Path(job.step["outputs"]["tokens"], "tokens.json").read_text())["tokenizer"]
    return [info[key] for key in ("family", "sample_rate", "frame_size", "codebook_size")]


def as_other_model(job, **config):
    code = job.params["tokenizer"] / "stand_in.py"
    code.write_text(code.read_text().replace("EMOVASpeechTokenizer", "other-codec"))
    reconfigure(job, model_type="other-codec", **config)


def test_other_remote_code_is_described_by_its_own_config(emova):
    as_other_model(emova, sampling_rate=24000, hop_length=480, codebook_size=8192)
    emova.run(expect=2, trust_remote_code=False)
    assert "trust_remote_code" in emova.stderr
    assert emova.counts() == (1, 0, 0)
    assert described(emova) == ["remote-code", 24000, 480, 8192]
    assert not emova.step["warnings"]


def test_what_a_remote_config_leaves_out_is_not_guessed(emova):
    as_other_model(emova, sampling_rate=24000)
    emova.run(expect=2)
    assert "has a config.json without hop_length, codebook_size" in emova.stderr


def test_remote_code_that_is_no_model_is_refused_before_the_run(emova):
    reconfigure(emova, model_type="llm", auto_map={"AutoModelForCausalLM": "stand_in.StandIn"})
    emova.run(expect=2)
    assert 'is a "llm" model' in emova.stderr


def test_the_remote_code_of_a_built_in_codec_is_not_run(job, mimi):
    job.params["tokenizer"] = shutil.copytree(mimi, job.project.folder / "copy")
    (job.params["tokenizer"] / "own.py").write_text("raise SystemExit('remote code ran')")
    reconfigure(job, auto_map={"AutoModel": "own.Model"})
    job.run()
    assert described(job)[0] == "mimi"
