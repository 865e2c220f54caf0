"""Do voxrecipe and Lhotse read the same clips from the same trees?

    python benchmarks/corpus_readers.py LIBRISPEECH_SPLIT [--fixtures LHOTSE_CLONE]

The split's clips are laid out as each corpus is released. Lhotse's recipe reads the tree, and we
read both the tree and the manifests that the recipe wrote. Counts, speakers, texts and durations
must be equal, and for parts of files the samples too.
"""

import argparse
import contextlib
import io
import os
import shutil
import sys
import tempfile
from pathlib import Path

import lhotse
import numpy as np
import soundfile
from lhotse import CutSet, kaldi, recipes

from voxrecipe.ops.corpus import audio, read_corpus

RATE = 16000


def write(path, content, **options):
    """Adds a line to a text file, or saves a clip."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        with path.open("a", encoding="utf-8") as file:
            file.write(content + "\n")
    else:
        soundfile.write(path, content, RATE, **options)


def librispeech(root, out, speech):
    for n, who, text, samples in speech:
        write(root / f"dev-clean/{who}/1/{who}-1-{n}.flac", samples)
        write(root / f"dev-clean/{who}/1/{who}-1.trans.txt", f"{who}-1-{n} {text}")
    recipes.prepare_librispeech(root, dataset_parts="dev-clean", output_dir=out)


def ljspeech(root, out, speech):
    for n, _, text, samples in speech:
        write(root / f"wavs/LJ001-{n}.wav", samples)
        write(root / "metadata.csv", f"LJ001-{n}|{text}|{text}")
    recipes.prepare_ljspeech(root, out)


def vctk(root, out, speech):
    write(root / "speaker-info.txt", "ID AGE GENDER ACCENTS REGION")
    for n, who, text, samples in speech:
        for number, take in enumerate((samples, samples[160:]), 1):
            write(root / f"wav48_silence_trimmed/p{who}/p{who}_{n}_mic{number}.flac", take)
        write(root / f"txt/p{who}/p{who}_{n}.txt", text)
    recipes.prepare_vctk(root, out, use_edinburgh_vctk_url=True, mic_id="mic1")


def timit(root, out, speech):
    places = ("TRAIN/DR1/FCJF0", "TRAIN/DR2/MARC0", "TEST/DR1/FAKS0", "TEST/DR1/MDAB0")
    for n, _, text, samples in speech:
        stem = root / "data" / places[n % 4] / f"SX{n}"
        write(stem.with_suffix(".WAV"), samples, format="NIST")
        for suffix, label in ((".TXT", text), (".WRD", "she"), (".PHN", "sh")):
            write(stem.with_suffix(suffix), f"0 {len(samples)} {label}")
    recipes.prepare_timit(root, out)


def mls(root, out, speech):
    for n, who, text, samples in speech:
        split = root / "mls_polish" / ("train", "dev", "test")[n % 3]
        write(split / f"audio/{who}/1/{who}_1_{n:06}.flac", samples)
        write(split / "transcripts.txt", f"{who}_1_{n:06}\t{text}")
        write(split.parent / "metainfo.txt", f"{who} | F | train")
    recipes.prepare_mls(root, out, opus=False)


def fleurs(root, out, speech):
    for n, _, text, samples in speech:
        split = ("train", "dev", "test")[n % 3]
        write(root / f"uz_uz/{split}/{n}.wav", samples)
        cells = (n // 2, f"{n}.wav", text, text.lower(), "a |", len(samples), "MALE")
        write(root / f"metadata/uz_uz/{split}.tsv", "\t".join(map(str, cells)))
    recipes.prepare_fleurs(root, out, "uz_uz")


def common_voice(root, out, speech):
    write(root / "uz/validated.tsv", "client_id\tpath\tsentence\tage\tgender\taccents\tvariant")
    for n, who, text, samples in speech:
        write(root / f"uz/clips/{n}.mp3", samples)
        sentence = (text, f'"{text}', f'"{text}"')[n % 3]
        write(root / "uz/validated.tsv", f"{who}\t{n}.mp3\t{sentence}\t\t\t\t")
    recipes.prepare_commonvoice(root, out, "uz", ["validated"])


def voxceleb(root, out, speech):
    write(root / "vox1_meta.csv", "VoxCeleb1 ID\tVGGFace1 ID\tGender\tNationality\tSet")
    for number, who in enumerate(sorted({who for _, who, _, _ in speech})):
        write(
            root / "vox1_meta.csv", f"id{int(who):05}\tname\tf\tUK\t{('dev', 'test')[number % 2]}"
        )
    for n, who, _, samples in speech:
        write(root / f"wav/id{int(who):05}/video/{n}.wav", samples)
    # Not `prepare_voxceleb`, which goes on to download the trial list.
    for split, manifests in recipes.voxceleb._prepare_voxceleb_v1(root, 1).items():
        for kind, manifest in manifests.items():
            manifest.to_file(out / f"{kind}_{split}.jsonl.gz")


def kaldi_folder(root, out, speech):
    write(root / "talk.wav", np.concatenate([samples for *_, samples in speech]))
    write(root / "wav.scp", f"talk {root}/talk.wav")
    start = 0.0
    for n, who, text, samples in speech:
        end = start + len(samples) / RATE
        write(root / "segments", f"u{n} talk {start:.3f} {end - 0.01:.3f}")
        write(root / "text", f"u{n} {text}")
        write(root / "utt2spk", f"u{n} {who}")
        start = end
    recordings, supervisions, _ = kaldi.load_kaldi_data_dir(root, RATE)
    recordings.to_file(out / "recordings.jsonl.gz")
    supervisions.to_file(out / "supervisions.jsonl.gz")


TREES = (librispeech, ljspeech, vctk, timit, mls, fleurs, common_voice, voxceleb, kaldi_folder)


def supervised_cuts(folder):
    cuts = []
    for file in sorted(folder.rglob("*supervisions*")):
        recordings = file.with_name(file.name.replace("supervisions", "recordings"))
        manifests = map(lhotse.load_manifest, (recordings, file))
        cuts += trimmed(CutSet.from_manifests(*manifests))
    return cuts


def trimmed(cuts):
    return [
        part
        for cut in cuts
        for part in (
            cut.trim_to_supervisions(keep_overlapping=False) if cut.supervisions else [cut]
        )
    ]


def compare(label, path, cuts):
    """Prints a row of the table, and returns whether all is equal."""
    corpus = read_corpus(path)
    ours = sorted(corpus.clips, key=lambda clip: (clip.file, clip.text or "", clip.id))
    cuts = sorted(cuts, key=lambda cut: (file_of(cut), said(cut, "text") or "", cut.id))
    pairs = list(zip(ours, cuts, strict=False))
    equal = {
        "count": len(ours) == len(cuts) > 0 and not corpus.errors,
        "speakers": all(clip.speaker == said(cut, "speaker") for clip, cut in pairs),
        "texts": all(clip.text == said(cut, "text") for clip, cut in pairs),
        "durations": all(
            abs(audio.probe(clip.audio).duration - cut.duration) < 1e-3 for clip, cut in pairs
        ),
        "samples": all(
            np.array_equal(audio.load(clip.audio), cut.load_audio().mean(axis=0))
            for clip, cut in pairs
            if clip.audio != clip.file
        ),
    }
    differing = [name for name, same in equal.items() if not same]
    # FLEURS names no speakers, and Lhotse's recipe makes them up from the sentence's number.
    is_expected = label == "fleurs" and differing == ["speakers"]
    print(f"| {label} | {len(ours)} | {len(cuts)} | {', '.join(differing) or 'nothing'} |")
    return is_expected or not differing


def file_of(cut):
    return os.path.abspath(cut.recording.sources[0].source)


def said(cut, field):
    return getattr(cut.supervisions[0], field) if cut.supervisions else None


def compare_fixtures(clone, scratch):
    os.chdir(clone)
    folder, results = Path("test/fixtures"), []
    for name in ("ljspeech/cuts", "ami/cuts", "libri/cuts", "libri/cuts_no_feats"):
        cuts = trimmed(CutSet.from_file(folder / f"{name}.json").drop_features())
        results.append(compare(f"fixture {name}.json", folder / f"{name}.json", cuts))
    # Its audio is a sox command, which we refuse. Noise of the same length stands in.
    name = "mini_librispeech"
    copy = shutil.copytree(folder / name, scratch / name, ignore=lambda *_: ["wav.scp"])
    for key, seconds in map(str.split, (copy / "reco2dur").read_text().splitlines()):
        noise = np.random.default_rng(0).uniform(-1, 1, round(float(seconds) * RATE))
        write(copy / f"{key}.wav", noise)
        write(copy / "wav.scp", f"{key} {copy}/{key}.wav")
    cuts = trimmed(CutSet.from_manifests(*kaldi.load_kaldi_data_dir(copy, RATE)[:2]))
    results.append(compare(f"fixture {name}", copy, cuts))
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("speech", type=Path, help="a split of LibriSpeech")
    parser.add_argument("--fixtures", type=Path, help="a clone of Lhotse")
    parser.add_argument("--clips", type=int, default=24)
    arguments = parser.parse_args()
    clips = read_corpus(arguments.speech).clips
    clips = clips[:: max(len(clips) // arguments.clips, 1)][: arguments.clips]
    speech = [
        (n, clip.speaker, clip.text or f"CLIP {n}", audio.load(clip.audio, RATE))
        for n, clip in enumerate(clips)
    ]

    print(f"Lhotse {lhotse.__version__}\n| corpus | our clips | its clips | differs in |")
    print("|---|---|---|---|")
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        for make in TREES:
            root, out = Path(scratch, make.__name__), Path(scratch, f"{make.__name__}-manifests")
            out.mkdir()
            with contextlib.redirect_stdout(io.StringIO()):
                make(root, out, speech)
            cuts = supervised_cuts(out)
            results.append(compare(make.__name__, root, cuts))
            results.append(compare(f"{make.__name__}, Lhotse's manifests", out, cuts))
        if arguments.fixtures:
            results += compare_fixtures(arguments.fixtures.resolve(), Path(scratch))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
