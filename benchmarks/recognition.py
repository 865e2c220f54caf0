"""Whisper's speed beside faster-whisper, and what its sampled padding does to the words.

Usage: python benchmarks/recognition.py DATA {speed,words}... [--model NAME] [--peer PYTHON]

speed: `transcribe` on DATA/ljspeech as a whole process, by the clock, on all cores. The peer is
faster-whisper with one beam, in int8 (float16 on a GPU), a clip at a time and in batches. PYTHON
is that of a venv with `requirements-recognition.txt`. Keep torch out of it, or the peer imports it.

words: the WER with sampled and with full padding on LJSpeech, and of the one's text against the
other's on DATA/librispeech/test, which has no transcripts: clean, and in white noise at 10 dB.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jiwer
import numpy as np

from voxrecipe.ops.corpus import audio, read_corpus
from voxrecipe.ops.listening import SAMPLE_RATE
from voxrecipe.ops.listening.comparison import comparable
from voxrecipe.ops.listening.recognition import Recognizer

CONVERT = """
import sys
from ctranslate2.converters import TransformersConverter
files = ["tokenizer.json", "preprocessor_config.json"]
TransformersConverter(sys.argv[1], copy_files=files).convert(sys.argv[2], quantization="int8")
"""
PEER = """
import json, os, sys
import ctranslate2, numpy as np, soundfile, soxr
from faster_whisper import BatchedInferencePipeline, WhisperModel
folder, way, *files = sys.argv[1:]
kind = "float16" if ctranslate2.get_cuda_device_count() else "int8"
model = WhisperModel(folder, compute_type=kind, cpu_threads=len(os.sched_getaffinity(0)))
clips = [soxr.resample(*soundfile.read(file, dtype="float32"), 16000) for file in files]
options = {"language": "en", "beam_size": 1, "without_timestamps": True}
if way == "batched":
    edges = np.cumsum([0, *map(len, clips)]) / 16000
    spans = [{"start": start, "end": end} for start, end in zip(edges, edges[1:])]
    pipeline = BatchedInferencePipeline(model)
    parts = pipeline.transcribe(np.concatenate(clips), clip_timestamps=spans, **options)[0]
else:
    parts = (part for clip in clips for part in model.transcribe(clip, **options)[0])
print(json.dumps([part.text for part in parts]))
"""


def wer(references, texts):
    return jiwer.wer(*(comparable(" ".join(side), "en") for side in (references, texts)))


def timed(*command, **options):
    start = time.monotonic()
    output = subprocess.check_output(list(map(str, command)), **options)
    return time.monotonic() - start, output


def speed(args, folder):
    clips = read_corpus(args.data / "ljspeech").clips
    truth, files = [clip.text for clip in clips], [clip.audio for clip in clips]
    # The converter is the peer's, and needs our torch. It also brings the model into the cache.
    where = "import sysconfig; print(sysconfig.get_path('purelib'))"
    libraries = subprocess.check_output([args.peer, "-c", where], text=True).strip()
    convert = f"import sys; sys.path.append({libraries!r})\n{CONVERT}"
    subprocess.run([sys.executable, "-c", convert, args.model, folder / "peer"], check=True)

    (folder / "list.jsonl").write_text("\n".join(json.dumps({"audio": file}) for file in files))
    settings = {"data": "list.jsonl", "recognizer": args.model, "language": "en"}
    steps = [{"id": "text", "op": "transcribe", "with": settings}]
    (folder / "recipe.yaml").write_text(json.dumps({"version": 1, "steps": steps}))
    command = (sys.executable, "-m", "voxrecipe.runner", "run", "recipe.yaml", "--out", "out")
    ours, _ = timed(*command, cwd=folder)
    texts = [clip.text for clip in read_corpus(folder / "out/text/dataset").clips]
    print(f"transcribe: {ours:.1f} s, WER {wer(truth, texts):.1%}", flush=True)
    for way in ("single", "batched"):
        seconds, output = timed(args.peer, "-c", PEER, folder / "peer", way, *files)
        rate = wer(truth, json.loads(output))
        print(f"faster-whisper, {way}: {seconds:.1f} s, {seconds / ours:.2f}x ours, WER {rate:.1%}")


def words(args, folder):
    recognizers = [Recognizer(args.model, "en", in_full=each) for each in (True, False)]
    rng = np.random.default_rng(0)
    read, other = (read_corpus(args.data / name).clips for name in ("ljspeech", "librispeech/test"))
    clean = [audio.load(clip.audio, SAMPLE_RATE) for clip in other[args.first :: args.every]]
    cases = {
        "ljspeech": [audio.load(clip.audio, SAMPLE_RATE) for clip in read],
        "clean": clean,
        "noisy": [x + rng.normal(0, x.std() / 10**0.5, len(x)).astype(x.dtype) for x in clean],
    }
    for name in args.cases:
        times, texts = [time.process_time()], []
        for recognizer in recognizers:
            texts.append(list(recognizer.transcribe(cases[name])))
            times.append(time.process_time())
        size = f"{len(texts[0])} clips, {len(' '.join(texts[0]).split())} words"
        cost = "{:.0f} CPU s in full, {:.0f} sampled".format(*np.diff(times))
        print(f"{name}: {size}, {wer(*texts):.2%} differ; {cost}", flush=True)
        if name == "ljspeech":
            full, sampled = (wer([clip.text for clip in read], each) for each in texts)
            print(f"  WER {full:.1%} in full, {sampled:.1%} sampled")


def main():
    parts, cases = {"speed": speed, "words": words}, ["ljspeech", "clean", "noisy"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).absolute())
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--peer", type=os.path.abspath, default=sys.executable)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--every", type=int, default=1, help="take every Nth LibriSpeech clip")
    parser.add_argument("--first", type=int, default=0, help="and start at this one")
    args = parser.parse_args()
    for name in args.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](args, Path(folder))


if __name__ == "__main__":
    main()
