"""Kill every op at random moments, and check that each rerun equals an unbroken run.

Usage: python benchmarks/soak.py [--kills 300] [--seed 0] [--ops OP ...]

A round deletes one step's folder, kills that step up to `KILLS_A_ROUND` times, lets it finish and
compares what it made. The seed decides the signals and their delays. Where a delay falls in the
work also depends on the machine. Linux only.
"""

import argparse
import ctypes
import gc
import hashlib
import importlib
import io
import json
import os
import random
import re
import shutil
import signal
import sys
import tarfile
import tempfile
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import numpy as np
import psutil
import soundfile
import torch
import transformers

from tests.ops.fetch.servers import Web, serving
from tests.ops.speech_codecs.support import save_codec
from tests.support import SAMPLE_CORPUS, Project, step
from voxrecipe.runner import cli

SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
SIGNAL_WEIGHTS = (3, 1, 1)  # SIGKILL leaves the most behind.
TRAINING = ("train-ddp", "optimize")
TRAINING_SHARE = 0.05  # Of the kills, for each. Their ranks import torch again after every kill.
KILLS_A_ROUND = 5
PATIENCE_SECONDS = 600
LEFT_OUT = re.compile(r"^(processed|reused|relinked|resumed_from)$|_per_(step|second)$|wait")
"""How much work the last attempt still had to do, and timings."""
PRELOADED = (
    "aiohttp",
    "fsspec.implementations.http",
    "onnxruntime",
    "transformers.models.wav2vec2.modeling_wav2vec2",
    "transformers.models.wav2vec2.processing_wav2vec2",
    "transformers.models.auto.processing_auto",
    "voxrecipe.ops.listening.ctc",
    "voxrecipe.ops.speech_codecs.codec",
    *(f"voxrecipe.ops.{op}.work" for op in ("fetch", "segment", "transcribe", "resample")),
    *(f"voxrecipe.ops.{op}.work" for op in ("select", "tokenize", "evaluate")),
    *(f"voxrecipe.ops.families.speaker_encoder.{part}" for part in ("export", "evaluate", "task")),
    "voxrecipe.runner.report.writing",
    "voxrecipe.runner.running",
)
PR_SET_CHILD_SUBREAPER = 36


def steps(url):
    """One for each op, named after it."""
    dataset = "${steps.resample.dataset}"
    training = {
        "data": dataset,
        "processes": 2,
        "batch_size": 2,
        "crop_seconds": 0.25,
        "schedule": "cosine",
        "max_steps": 30,
        "log_every": 1,
        "checkpoint_every": 3,
        "eval_every": 10,
    }
    encoder = {"task": "speaker-encoder", "model": {"channels": 16, "embedding_dim": 16}}
    params = {
        "fetch": {"source": url},
        "segment": {"input": "${steps.fetch.files}", "max_duration": 4, "speakers": 1},
        "transcribe": {"data": "${steps.segment.dataset}", "recognizer": "ctc", "language": "en"},
        "select": {"input": "${steps.transcribe.dataset}", "min_quality": 1, "held_out": 0.2},
        "resample": {"input": "${steps.select.dataset}", "sample_rate": 24000},
        "tokenize": {"data": dataset, "tokenizer": "mimi"},
        "train-ddp": training | encoder,
        "optimize": training | {"checkpoint": "${steps.train-ddp.checkpoint}"},
        "export": {"checkpoint": "${steps.optimize.checkpoint}"},
        "verify": {"model": "${steps.export.model}", "checkpoint": "${steps.optimize.checkpoint}"},
        "evaluate": {"model": "${steps.export.model}", "data": dataset},
    }
    return [step(op, op, **settings) for op, settings in params.items()]


def archive():
    """A long recording without text for each of four sample speakers."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for speaker in sorted(SAMPLE_CORPUS.glob("en-*")):
            clips = [soundfile.read(file) for file in sorted(speaker.glob("*.flac"))]
            rate, wav = clips[0][1], io.BytesIO()
            samples = np.concatenate([np.pad(clip, (0, rate)) for clip, _ in clips])
            soundfile.write(wav, samples, rate, format="WAV")
            member = tarfile.TarInfo(f"{speaker.name}/talk.wav")
            member.size = wav.tell()
            tar.addfile(member, io.BytesIO(wav.getvalue()))
    return packed.getvalue()


def save_models(folder):
    save_codec("mimi", folder / "mimi")
    ctc, letters = folder / "ctc", ["<pad>", "<unk>", "|", *"abcdefghijklmnopqrstuvwxyz"]
    # Ten frames a second, or its random letters would be too many to be believed.
    config = transformers.Wav2Vec2Config(
        vocab_size=len(letters),
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        conv_dim=(8, 8),
        conv_kernel=(40, 40),
        conv_stride=(40, 40),
        initializer_range=0.5,
    )
    torch.manual_seed(0)
    transformers.Wav2Vec2ForCTC(config).save_pretrained(ctc)
    (ctc / "vocab.json").write_text(json.dumps({c: n for n, c in enumerate(letters)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(ctc / "vocab.json")
    extractor = transformers.Wav2Vec2FeatureExtractor()
    transformers.Wav2Vec2Processor(extractor, tokenizer).save_pretrained(ctc)
    return 0


def fork(function, folder):
    """Children share this process's imports. It computes nothing: torch's threads would hang."""
    files = [(folder / name).open("w") for name in ("stdout", "stderr")]
    sys.stdout.flush()
    if pid := os.fork():
        return pid
    status = 1
    try:
        os.setsid()
        os.chdir(folder)
        for number, file in enumerate(files, 1):
            os.dup2(file.fileno(), number)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        status = function()
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"a process has not ended or moved in {PATIENCE_SECONDS} s")
        time.sleep(0.002)
    return time.monotonic()


def is_childless():
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return True
    return False


class Attempt:
    """One `voxrecipe run --until OP`."""

    def __init__(self, project, op):
        self.project, self.op = project, op
        self.folder = project.out / op
        self.logged = self._last_logged()
        arguments = ["run", str(project.recipe), "--json", "--until", op]
        self.pid = fork(lambda: cli.main(arguments), project.folder)

    def read(self, stream):
        return (self.project.folder / stream).read_text()

    def has_ended(self):
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def is_published(self):
        return (self.folder / ".voxrecipe" / "record.json").exists()

    def _last_logged(self):
        with suppress(FileNotFoundError):
            return (self.folder / "work" / "training" / "metrics.jsonl").stat().st_mtime_ns
        return None

    def is_working(self):
        """A training is not, until its ranks have started."""
        if self.op in TRAINING:
            return self._last_logged() != self.logged
        return f"{self.op}: running" in self.read("stderr")

    def wait_for(self, condition):
        return wait_until(lambda: condition() or self.has_ended())

    def kill(self, number):
        """Whether it landed inside the step. The run is paused, so that this cannot change."""
        os.kill(self.pid, signal.SIGSTOP)
        state = os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        is_inside = state.si_code == os.CLD_STOPPED and not self.is_published()
        os.killpg(self.pid, number)
        os.kill(self.pid, signal.SIGCONT)
        return is_inside

    def finish(self):
        """The exit status, once every process that the run started has ended too."""
        wait_until(self.has_ended)
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        wait_until(is_childless)
        return status


class Soak:
    def __init__(self, project):
        self.project, self.saved = project, project.folder / "unbroken"
        self.expected, self.seconds = {}, {}
        self.counts, self.left_out, self.faults = Counter(), set(), []

    def run_unbroken(self, op):
        attempt = Attempt(self.project, op)
        start = attempt.wait_for(attempt.is_working)
        self.seconds[op] = attempt.wait_for(attempt.is_published) - start
        if attempt.finish():
            sys.exit(f"the unbroken run failed:\n{attempt.read('stderr')}")
        self.expected[op] = self.result(attempt)
        shutil.copytree(attempt.folder, self.saved / op)

    def run_round(self, op, most, rng):
        """Returns the number of kills that landed inside the step."""
        shutil.rmtree(self.project.out / op)
        sent, faults = [], []
        # A training resumes, so short delays spread its kills over all its steps.
        window = self.seconds[op] * (0.4 if op in TRAINING else 1.1)
        while len(sent) < most:
            attempt, delay = Attempt(self.project, op), rng.uniform(0, window)
            [number] = rng.choices(SIGNALS, SIGNAL_WEIGHTS)
            attempt.wait_for(attempt.is_working)
            time.sleep(delay)
            is_inside, status = attempt.kill(number), attempt.finish()
            self.counts[op, number.name if is_inside else "late"] += 1
            if is_inside:
                sent.append(f"{number.name} at {delay:.3f} s")
            proper = [-number if number == signal.SIGKILL else cli.INTERRUPTED]
            proper += [] if is_inside else [0, -number]
            if status not in proper or "Traceback" in attempt.read("stderr"):
                faults.append(f"{number.name} gave exit {status}:\n{attempt.read('stderr')}")
            if faults or attempt.is_published():
                break

        rerun, expected = Attempt(self.project, op), self.expected[op]
        if status := rerun.finish():
            faults.append(f"the rerun gave exit {status}:\n{rerun.read('stderr')}")
        else:
            found = self.result(rerun)
            faults += (
                f"{name} is {found.get(name)}, and unbroken {expected.get(name)}"
                for name in sorted(found.keys() | expected.keys())
                if found.get(name) != expected.get(name)
            )
        self.counts[op, "reruns"] += 1
        if faults:
            self.counts[op, "faulty"] += 1
            self.faults += faults
            print(f"{op}, after {', '.join(sent) or 'a late kill'}:", *faults[:10], sep="\n  ")
            shutil.rmtree(rerun.folder)
            shutil.copytree(self.saved / op, rerun.folder)
        return len(sent)

    def result(self, attempt):
        """The step's outputs, token files, training log, metrics and warnings."""
        [record] = (s for s in json.loads(attempt.read("stdout"))["steps"] if s["id"] == attempt.op)
        found = {"warnings": record["warnings"]} | self._kept("metric", record["metrics"])
        for file in filter(Path.is_file, attempt.folder.rglob("*")):
            name = file.relative_to(attempt.folder)
            if name.parts[0] not in ("work", ".voxrecipe") or name.match("cache/*/*/*/*.pt"):
                found[str(name)] = hashlib.sha256(file.read_bytes()).hexdigest()[:16]
            elif name.match("work/training/metrics.jsonl"):
                for number, line in enumerate(file.read_text().splitlines(), 1):
                    found |= self._kept(f"{name}:{number}:", json.loads(line))
        return found

    def _kept(self, prefix, fields):
        self.left_out.update(filter(LEFT_OUT.search, fields))
        return {f"{prefix} {k}": value for k, value in fields.items() if k not in self.left_out}

    def print_table(self, ops):
        columns = [*(number.name for number in SIGNALS), "late", "reruns", "faulty"]
        rows = {op: [self.counts[op, column] for column in columns] for op in ops}
        rows["all"] = [sum(column) for column in zip(*rows.values(), strict=True)]
        print(f"\n| op | kills inside the step | {' | '.join(columns)} |")
        print("|---" * (len(columns) + 2) + "|")
        for op, row in rows.items():
            print(f"| {op} | {sum(row[: len(SIGNALS)])} | {' | '.join(map(str, row))} |")
        print(
            "\nA late kill came after the step was published, and is not among the kills inside.\n"
            "Compared: every output and token file byte for byte, metrics.jsonl, metrics and "
            f"warnings.\nLeft out: the rest of work/, and {', '.join(sorted(self.left_out))}."
        )


def share_out(kills, ops):
    cheap = [op for op in ops if op not in TRAINING] or ops
    shares = Counter({op: max(1, round(kills * TRAINING_SHARE)) for op in ops if op not in cheap})
    shares.update(cheap[number % len(cheap)] for number in range(kills - shares.total()))
    return shares


def soak_in(project, web, kills, seed, ops):
    web.files["talks.tar.gz"] = archive()
    recipe = steps(f"{web.url}/talks.tar.gz")
    project.write(*recipe)
    if os.waitpid(fork(lambda: save_models(project.folder), project.folder), 0)[1]:
        sys.exit((project.folder / "stderr").read_text())
    soak, shares, order = Soak(project), share_out(kills, ops), [each["op"] for each in recipe]
    for op in order[: max(map(order.index, ops)) + 1]:
        soak.run_unbroken(op)
        rng, left = random.Random(f"{seed} {op}"), shares[op]
        while left and soak.counts[op, "faulty"] < 3:
            if not (landed := soak.run_round(op, min(left, KILLS_A_ROUND), rng)):
                soak.seconds[op] *= 0.8  # The unbroken run was timed while the machine was busy.
            left -= landed
        print(f"{op}: {shares[op] - left} kills within {soak.seconds[op]:.2f} s of work")
    soak.print_table(ops)
    return soak.faults


def main():
    ops = [each["op"] for each in steps("")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=300, help="kills that must land in a step")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ops", nargs="+", choices=ops, default=ops)
    args = parser.parse_args()
    for module in PRELOADED:
        importlib.import_module(module)
    gc.freeze()
    # A killed run's agent and ranks become our children, so that we see them end.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, serving(Web()) as web:
        try:
            faults = soak_in(Project(Path(folder)), web, args.kills, args.seed, args.ops)
        finally:
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
    minutes, cpu_minutes = (time.monotonic() - start) / 60, sum(os.times()[:4]) / 60
    print(f"Seed {args.seed}, {minutes:.1f} minutes, {cpu_minutes:.1f} CPU-minutes.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
