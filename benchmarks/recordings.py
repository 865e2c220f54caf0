"""`segment` and `transcribe` on LJSpeech's clips, joined into one MP3.

Usage: python benchmarks/recordings.py DATA {script,plain,swapped,scale}...

DATA holds ljspeech and librispeech. The words' true times come from torchaudio's forced alignment
of each clean clip. Each run of a recipe is a process of its own. Linux only.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import jiwer
import numpy as np
from long_recording import join

from voxrecipe.ops.corpus import audio, read_corpus
from voxrecipe.ops.listening.comparison import comparable
from voxrecipe.ops.listening.recognition import load_ctc

ALIGNER = "facebook/wav2vec2-base-960h"
UNREAD = (
    "The printers of that age were also the makers of their own paper, and the earliest of them "
    "kept a shop in the market. Nobody has read these words aloud, and so they must be found and "
    "left out of the training set."
)
RUN = """
import json, re, time
from voxrecipe.runner import run_recipe
steps = run_recipe("recipe.yaml", out="out").steps
peak = int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1e6
print(json.dumps([steps[-1].outputs["dataset"], time.process_time(), peak]))
"""


def run(folder, *steps):
    """The last step's clips, the CPU seconds and the peak memory in GB."""
    listed = [{"id": op, "op": op, "with": params} for op, params in steps]
    (folder / "recipe.yaml").write_text(json.dumps({"version": 1, "steps": listed}))
    dataset, *cost = json.loads(subprocess.check_output([sys.executable, "-c", RUN], cwd=folder))
    return read_corpus(dataset).clips, *cost


def true_words(said):
    import torch
    from torchaudio.functional import forced_align, merge_tokens

    model = load_ctc(ALIGNER, "en")
    for start, _, text, file in said:
        scores, hop = model.letter_scores(audio.load(file, 16000))
        spelt = [re.sub("[^a-z]", "", comparable(word, "en")) for word in text.split()]
        tokens = torch.tensor([[model.letters[letter] for letter in "".join(spelt)]])
        path, odds = forced_align(torch.from_numpy(scores).log_softmax(1)[None], tokens)
        letters = iter(merge_tokens(path[0], odds[0]))
        for word, spelling in zip(text.split(), spelt, strict=True):
            spans = [next(letters) for _ in spelling]
            yield word, *(start + at * hop / 16000 for at in (spans[0].start, spans[-1].end))


def script(args, folder):
    said = join(args.data, folder / "book.mp3", preface_seconds=20)
    texts = [each.text for each in said]
    (folder / "book.txt").write_text("\n".join([*texts[:15], UNREAD, *texts[15:]]))
    clips, *_ = run(folder, ("segment", {"input": "book.mp3", "speakers": 1, "language": "en"}))
    found = [(word, clip.source) for clip in clips for word in clip.text.split()]
    truth = list(true_words(said))
    edits = jiwer.process_words(" ".join(texts), " ".join(word for word, _ in found))
    right = sum(
        source.start <= start and end <= source.end
        for chunk in edits.alignments[0]
        if chunk.type == "equal"
        for (_, start, end), (_, source) in zip(
            truth[chunk.ref_start_idx : chunk.ref_end_idx],
            found[chunk.hyp_start_idx :],
            strict=False,
        )
    )
    lost = edits.deletions + edits.substitutions
    print(f"script: {right} of {len(truth)} words lie whole in their clip")
    print(
        f"{lost} lost, {edits.insertions} added; the first clip starts at {clips[0].source.start}"
    )


def plain(args, folder):
    said = join(args.data, folder / "book.mp3")
    hearing = {"data": "${steps.segment.dataset}", "recognizer": args.recognizer, "language": "en"}
    clips, *_ = run(
        folder, ("segment", {"input": "book.mp3", "speakers": 1}), ("transcribe", hearing)
    )
    sides = (comparable(" ".join(each.text for each in side), "en") for side in (said, clips))
    print(f"no script: {len(clips)} clips, WER {jiwer.wer(*sides):.1%}")


def swapped(args, folder):
    """In each round, three clips that are neighbours by length pass their texts on."""
    clips = sorted(read_corpus(args.data / "ljspeech").clips, key=lambda clip: len(clip.text))
    hearing = {"data": "list.jsonl", "recognizer": args.recognizer, "language": "en"}
    caught = planted = flagged = others = 0
    for first in range(len(clips) - 2):
        texts = [clip.text for clip in clips]
        texts[first : first + 3] = np.roll(texts[first : first + 3], 1).tolist()
        rows = (
            {"id": c.id, "audio": c.audio, "text": t} for c, t in zip(clips, texts, strict=True)
        )
        (folder / "list.jsonl").write_text("\n".join(map(json.dumps, rows)))
        kept = {clip.id for clip in run(folder, ("transcribe", hearing))[0]}
        wrong = {clip.id for clip in clips[first : first + 3]}
        caught, planted = caught + len(wrong - kept), planted + len(wrong)
        flagged += len(clips) - len(kept | wrong)
        others += len(clips) - len(wrong)
    print(f"swapped: {caught} of {planted} found, and {flagged} of {others} others flagged")


def scale(args, folder):
    for minutes in args.minutes:
        (place := folder / str(minutes)).mkdir()
        said = join(args.data, place / "book.mp3", seconds=60 * minutes)
        for label in ("no script", "script")[: 1 + args.with_script]:
            clips, seconds, peak = run(
                place, ("segment", {"input": "book.mp3", "speakers": 1, "language": "en"})
            )
            pace = f"{seconds:.1f} CPU s, {said[-1].end / seconds:.1f} times real time"
            words = sum(len((clip.text or "").split()) for clip in clips)
            print(
                f"{minutes} min, {label}: {pace}, {peak:.2f} GB, {len(clips)} clips, {words} words"
            )
            (place / "book.txt").write_text(text := " ".join(each.text for each in said))
        print(f"the script has {len(text.split())} words", flush=True)


def main():
    parts = {part.__name__: part for part in (script, plain, swapped, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).absolute())
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--recognizer", default="openai/whisper-base")
    parser.add_argument("--minutes", type=int, nargs="+", default=[12, 120])
    parser.add_argument("--no-script", dest="with_script", action="store_false")
    args = parser.parse_args()
    for name in args.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](args, Path(folder))


if __name__ == "__main__":
    main()
