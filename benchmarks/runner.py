"""What a rerun costs: voxrecipe, DVC and Snakemake on one three-stage pipeline.

    python benchmarks/runner.py --peers PEER_VENV/bin
    python benchmarks/runner.py --scale 10000 100000

Each stage resamples every clip. We use the real `resample`, audit and report included; the peers
call a bare soundfile and soxr loop. Snakemake runs twice: with a rule for each stage's folder, as
DVC has, and with a job for each speaker and stage, so that it too redoes little. Times are CPU
seconds of the whole process tree, the median of the repeats, in which the tools take turns.

Clips last a quarter of a second. The first run is timed once, the no-op 12 times and the changed
clip 3 times. A rerun's cost is start-up and one `stat` for each file, and after a change, each
stage's manifest and audit. Give the peers an environment of their own.
"""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import soundfile
import yaml

from voxrecipe import ops, recipes, runner

CLIPS_PER_SPEAKER = 100
RATES = {"corpus": 24000, "first": 22050, "second": 16000, "third": 8000}
VOXRECIPE = Path(sys.executable).with_name("voxrecipe")

STAGE_SCRIPT = """\
import sys
from pathlib import Path
import soundfile, soxr

source, target, rate = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
for path in sorted(source.rglob("*.wav")):
    samples, old_rate = soundfile.read(path, dtype="float32")
    output = target / path.relative_to(source)
    output.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(output, soxr.resample(samples, old_rate, rate), rate)
"""


def write_clip(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(seed).uniform(-0.3, 0.3, RATES["corpus"] // 4)
    soundfile.write(path, noise, RATES["corpus"])


def write_corpus(folder, clips):
    for number in range(clips):
        write_clip(folder / "corpus" / f"s{number // CLIPS_PER_SPEAKER}" / f"{number}.wav", number)
    (folder / "stage.py").write_text(STAGE_SCRIPT)


def set_up_voxrecipe(folder):
    steps = [
        {
            "id": stage,
            "op": "resample",
            "with": {
                "input": source if source == "corpus" else f"${{steps.{source}.dataset}}",
                "sample_rate": RATES[stage],
            },
        }
        for source, stage in pairwise(RATES)
    ]
    (folder / "recipe.yaml").write_text(yaml.safe_dump({"version": 1, "steps": steps}))
    return [VOXRECIPE, "run", "recipe.yaml"]


def set_up_dvc(folder, peers):
    stages = {
        stage: {
            "cmd": f"{sys.executable} stage.py {source} {stage} {RATES[stage]}",
            "deps": [source],
            "outs": [stage],
        }
        for source, stage in pairwise(RATES)
    }
    (folder / "dvc.yaml").write_text(yaml.safe_dump({"stages": stages}))
    for arguments in (["init", "--no-scm"], ["config", "core.check_update", "false"]):
        measure([peers / "dvc", *arguments], folder)
    return [peers / "dvc", "repro", "--quiet"]


def set_up_snakemake(folder, peers, by_speaker):
    part = "/{speaker}" if by_speaker else ""
    clips = 'f"corpus/{w.speaker}/*"' if by_speaker else '"corpus/*/*"'
    targets = 'expand("third/{speaker}", speaker=os.listdir("corpus"))' if by_speaker else '"third"'
    text = f"import glob, os\nrule all:\n    input: {targets}\n"
    for source, stage in pairwise(RATES):
        inputs = f"lambda w: glob.glob({clips})" if source == "corpus" else f'"{source}{part}"'
        origin = source + part.replace("speaker", "wildcards.speaker")
        text += f"rule {stage}:\n    input: {inputs}\n"
        text += f'    output: directory("{stage}{part}")\n'
        text += f'    shell: "{sys.executable} stage.py {origin} {{output}} {RATES[stage]}"\n'
    (folder / "Snakefile").write_text(text)
    return [peers / "snakemake", "--cores", "2", "--quiet", "all"]


def measure(command, folder):
    """CPU seconds, wall seconds and peak megabytes."""
    environment = os.environ | {"DVC_NO_ANALYTICS": "1", "DVC_SITE_CACHE_DIR": f"{folder}/.site"}
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        if process.returncode:
            sys.exit(f"{command} failed:\n{log.read().decode()}")
    return usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss / 1024


def medians(samples):
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def reruns(commands, repeats):
    """For each tool: its first run, a run with nothing to do, and one with one clip changed."""
    samples = {(tool, case): [] for tool in commands for case in ("first", "no-op", "one clip")}
    for tool, (command, home) in commands.items():
        samples[tool, "first"].append(measure(command, home))
    for repeat in range(repeats):
        for tool, (command, home) in 4 * [*commands.items()]:  # They are short, and so noisy.
            samples[tool, "no-op"].append(measure(command, home))
        for tool, (command, home) in commands.items():
            write_clip(home / "corpus" / "s0" / "0.wav", seed=10**9 + repeat)
            samples[tool, "one clip"].append(measure(command, home))
    results = {key: medians(values) for key, values in samples.items()}
    for (tool, case), (cpu, wall, memory) in results.items():
        print(f"{tool:<21} {case:<9} {cpu:7.2f} s CPU {wall:7.2f} s wall {memory:6.0f} MB")
    return {key: cpu for key, (cpu, _, _) in results.items()}


def against_peers(root, peers, clips, repeats):
    set_ups = {
        "voxrecipe": set_up_voxrecipe,
        "dvc": partial(set_up_dvc, peers=peers),
        "snakemake": partial(set_up_snakemake, peers=peers, by_speaker=False),
        "snakemake-by-speaker": partial(set_up_snakemake, peers=peers, by_speaker=True),
    }
    commands = {}
    for tool, set_up in set_ups.items():
        write_corpus(root / tool, clips)
        commands[tool] = (set_up(root / tool), root / tool)
    cpu = reruns(commands, repeats)
    for (tool, case), seconds in cpu.items():
        if tool != "voxrecipe":
            print(f"{case}: {cpu['voxrecipe', case] / seconds:.2f} of the time of {tool}")

    recipe = Path(recipes.__file__).with_name("speaker-encoder.yaml")
    pair = [[VOXRECIPE, "validate", recipe], [peers / "dvc", "--help"]]
    rounds = [[measure(command, root)[0] for command in pair] for _ in range(3 * repeats)]
    ours, theirs = medians(rounds)
    print(f"validate {ours:.3f} s, dvc --help {theirs:.3f} s: {ours / theirs:.2f} of its time")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--peers", type=Path, help="the folder that holds dvc and snakemake")
    mode.add_argument("--scale", type=int, nargs="+", help="voxrecipe alone, at these sizes")
    parser.add_argument("--clips", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    for package in (ops, runner):  # An editable install lacks the bytecode that the peers have.
        compileall.compile_dir(Path(package.__file__).parent, quiet=1)
    for clips in args.scale or [args.clips]:
        print(f"{clips:,} clips")
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch)
            if args.peers:
                against_peers(root, args.peers.absolute(), clips, args.repeats)
            else:
                write_corpus(root, clips)
                reruns({"voxrecipe": (set_up_voxrecipe(root), root)}, args.repeats)


if __name__ == "__main__":
    main()
