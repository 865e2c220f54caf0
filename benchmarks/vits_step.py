"""The cost of a VITS step on our loop and in Coqui's Trainer.

Usage: python benchmarks/vits_step.py LJSPEECH_FOLDER [--batch-size N] [--device cuda] [--compile]

Both train on the same clips of like length, at the same precision, with one thread.
"""

import argparse
import json
import statistics
import tempfile
import time
from itertools import cycle, islice, pairwise
from pathlib import Path

from training_steps import add_options, precision_of, report, time_ours, time_run  # isort: skip

import torch

from voxrecipe.ops.corpus import audio, read_corpus


def like_clips(folder, count):
    clips = sorted(read_corpus(folder).clips, key=lambda clip: audio.probe(clip.audio).frames)
    first = max(0, len(clips) - count) // 2
    return list(islice(cycle(clips[first : first + count]), count))


def time_trainer(clips, checkpoint, args, folder):
    """Seconds a step for the same model, from the configuration that our run wrote."""
    if args.device == "cpu":
        torch.cuda.is_available = lambda: False  # Trainer has no setting for this.
    from trainer import Trainer, TrainerArgs
    from TTS.config import load_config
    from TTS.tts.models import vits

    # Coqui's own reader needs FFmpeg's system libraries.
    vits.load_audio = lambda path: (torch.from_numpy(audio.load(path))[None], 22050)
    config = load_config(checkpoint / "config.json")
    precision = precision_of(args.device)
    config.update({"batch_size": args.batch_size, "epochs": 1, "run_eval": False})
    config.update({"mixed_precision": precision != "fp32", "precision": precision})
    config.num_loader_workers = 0 if args.device == "cpu" else 4
    samples = [
        {
            "text": clip.text,
            "audio_file": clip.audio,
            "audio_unique_name": clip.id,
            "speaker_name": "one",
            "language": "en",
        }
        for clip in islice(cycle(clips), args.batch_size * args.steps)
    ]
    times = []
    trainer = Trainer(
        TrainerArgs(gpu=None if args.device == "cpu" else 0),
        config,
        output_path=folder,
        model=vits.Vits(config),
        train_samples=samples,
        parse_command_line_args=False,
        callbacks=dict.fromkeys(
            ["on_train_epoch_start", "on_train_step_end"],
            lambda _: times.append(time.perf_counter()),
        ),
    )
    trainer.train_epoch()
    return statistics.mean([end - start for start, end in pairwise(times)][args.warmup :])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("speech", type=Path, help="transcribed speech at 22,050 Hz")
    parser.add_argument("--preset", default="default", choices=["default", "medium", "tiny"])
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--two-ranks", action="store_true", help="also time a second rank's gain")
    args = add_options(parser)

    clips = like_clips(args.speech, 2 * args.batch_size)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = (
            json.dumps({"id": str(number), "audio": clip.audio, "text": clip.text}) + "\n"
            for number, clip in enumerate(clips)
        )
        (folder / "clips.jsonl").write_text("".join(rows))
        params = {"task": "vits", "data": str(folder / "clips.jsonl"), "test_sentences": []}
        params |= {"model": {"preset": args.preset}, "batch_size": args.batch_size}
        ours, checkpoint = time_ours(params, args, folder)
        if args.two_ranks:
            seconds, _ = time_run(params | {"processes": 2}, args, folder / "two")
            ours["two ranks, for each batch"] = seconds / 2
        peer = time_trainer(clips, checkpoint, args, folder / "coqui")
    report("VITS", "Coqui's Trainer", peer, ours, args)


if __name__ == "__main__":
    main()
