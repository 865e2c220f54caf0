"""What a history plays with: a recipe, the settings to vary, and the states of a corpus."""

import importlib
import io
import json
import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.runner.conftest import ENTRY_POINTS, TOYS
from tests.support import SAMPLE_CORPUS, step


@dataclass
class World:
    steps: list
    choices: dict
    """For each setting, its values. The recipe starts with the first."""
    corpora: list
    """The files of each state. A corpus starts in the first."""
    may_continue: set
    """The settings through whose change a training may go on, with a lineage."""
    neutral: set
    """The settings that change no result, so that a `--set` of them makes no experiment."""
    fresh: dict
    """The results of fresh runs so far."""


def toy_world(folder):
    (info := folder / "toy_ops-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: toy-ops\nVersion: 1\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    sys.path += [str(folder), str(TOYS)]
    preload("toy_ops", "toy_training")
    first = {"a.txt": b"one", "b.txt": b"two", "deep/c.txt": b"three"}
    return World(
        steps=[
            step("audio", "upper", input="${vars.corpus}"),
            step("book", "join", data="${steps.audio.texts}"),
            step("again", "upper", input="${steps.audio.texts}"),
            step("train", "snapshots"),
            step("score", "grade", model="${steps.fit.model}"),
            step("fit", "fit"),
        ],
        choices={
            "audio.ending": ["", "!"],
            "audio.workers": [2, 1],
            "book.title": ["", "A"],
            "fit.lr": [1, 2, 3],
            "train.lr": [1, 2],
            "train.schedule": ["cosine", "constant"],
            "train.max_steps": [8, 4, 12],
            "train.batch_size": [2, 1],
        },
        corpora=[
            first,
            first | {"a.txt": b"uno"},
            first | {"d.txt": b"one"},
            {name.replace("b.", "z."): text for name, text in first.items()},
            {"b.txt": b"one", "a.txt": b"two"},
        ],
        may_continue={"train.max_steps", "train.batch_size"},
        neutral={"audio.workers"},
        fresh={},
    )


def real_world(folder):
    import soundfile

    from tests.ops.speech_codecs.support import save_codec

    def clip(speaker, number):
        samples, rate = soundfile.read(SAMPLE_CORPUS / speaker / f"0{number}.flac")
        soundfile.write(wav := io.BytesIO(), samples[rate // 4 : rate], rate, format="WAV")
        return wav.getvalue()

    save_codec("mimi", folder / "mimi")
    preload(
        *(f"voxrecipe.ops.{op}.work" for op in ("fetch", "select", "resample")),
        *(f"voxrecipe.ops.{op}.work" for op in ("tokenize", "evaluate")),
        *(f"voxrecipe.ops.training.{part}" for part in ("loop", "session", "launch.agent")),
        *(f"voxrecipe.ops.families.speaker_encoder.{part}" for part in _ENCODER_PARTS),
        *("voxrecipe.ops.resample.convert", "voxrecipe.ops.speech_codecs.codec", "torch._dynamo"),
        *(f"voxrecipe.ops.{each}" for each in ("export", "train_ddp", "corpus.opening")),
        *("librosa.filters", "tensorboard.summary.writer.event_file_writer"),
    )
    fork_agents()
    speakers = ("en-gb-male", "en-us-female", "uz-male")
    first = {f"{name}/{n}.wav": clip(name, n) for name in speakers for n in (1, 2)}
    dataset, best = "${steps.audio.dataset}", "${steps.train.best}"
    training = {
        "task": "speaker-encoder",
        "model": {"channels": 16, "embedding_dim": 16},
        "crop_seconds": 0.25,
        "held_out": 0.3,
        "checkpoint_every": 2,
    }
    return World(
        steps=[
            step("files", "fetch", source="${vars.corpus}"),
            step("keep", "select", input="${steps.files.files}"),
            step("audio", "resample", input="${steps.keep.dataset}", sample_rate=24000),
            step("tokens", "tokenize", data=dataset, tokenizer=folder / "mimi"),
            step("train", "train-ddp", data=dataset, **training),
            step("gguf", "export", checkpoint=best),
            step("score", "evaluate", model="${steps.gguf.model}", data=dataset),
        ],
        choices={
            "keep.speakers": [None, list(speakers[1:])],
            "audio.peak": [None, -3],
            "tokens.num_codebooks": [2, 3],
            "gguf.dtype": ["f16", "f32"],
            "train.lr": [0.05, 0.01],  # At the first, the best step is not the last.
            "train.schedule": ["cosine", "constant"],
            "train.max_steps": [5, 3, 7],
            "train.batch_size": [2, 3],
            "train.eval_every": [2, 1],
            "train.best_by": [None, "accuracy"],
            "train.processes": [1, 2],
            "train.precision": ["fp32", "bf16"],
            "train.keep_checkpoints": [3, 1],
        },
        corpora=[
            first,
            first | {"uz-male/3.wav": clip("uz-male", 3)},
            first | {"uz-male/1.wav": clip("uz-male", 4)},
            first | {"README.md": b"Read by three voices."},
        ],
        may_continue={
            *("audio.peak", "corpus", "train.max_steps", "train.batch_size", "train.eval_every"),
            *("train.best_by", "train.processes", "train.precision", "keep.speakers"),
        },
        neutral={"train.keep_checkpoints"},
        fresh={},
    )


_ENCODER_PARTS = ("prepare", "task", "export", "evaluate")


def preload(*modules):
    runner = ("cli.run", "cli.clean", "running", "report.writing", "report.charts")
    for module in (*modules, *(f"voxrecipe.runner.{each}" for each in runner)):
        importlib.import_module(module)


def fork_agents():
    """An agent's imports take ten times as long as a tiny training, so it is forked with ours."""
    import psutil

    from voxrecipe.ops.training.launch import agent, local

    class Forked:
        def __init__(self, command, *, cwd, env, stdout, **_):
            self.returncode, self.pid = None, os.fork()
            if not self.pid:
                try:
                    os.setsid()
                    os.chdir(cwd)
                    os.environ.update(env)
                    os.dup2(stdout.fileno(), 1)
                    os.dup2(stdout.fileno(), 2)
                    signal.pthread_sigmask(signal.SIG_BLOCK, local.STOP_SIGNALS)
                    parent, folder, endpoint = command[-3:]
                    os._exit(agent.main(int(parent), Path(folder), endpoint))
                finally:
                    os._exit(1)

        def poll(self, options=os.WNOHANG):
            if self.returncode is None and (ended := os.waitpid(self.pid, options))[0]:
                self.returncode = os.waitstatus_to_exitcode(ended[1])
            return self.returncode

        def wait(self):
            return self.poll(0)

        def terminate(self):
            psutil.Process(self.pid).terminate()

    local.subprocess = type(os)("subprocess")
    local.subprocess.Popen, local.subprocess.DEVNULL = Forked, None


def comparable(path):
    """A file's content. A token file is named after its clone's folder, so its own stands in."""
    if not path.match("tokens/manifest.jsonl"):
        return path.read_bytes()
    clips = [json.loads(line) for line in path.read_bytes().splitlines()]
    for clip in clips:
        assert (path.parent / clip["audio"]).is_file()
        clip["tokens"] = (path.parent / clip["tokens"]).read_bytes().hex()
    return json.dumps(clips).encode()


WORLDS = {"toy": toy_world, "real": real_world}
