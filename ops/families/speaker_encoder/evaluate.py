"""Scores a speaker encoder on trials, as a checkpoint or as an exported file."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtri

from voxrecipe.ops.corpus import Clip, Corpus
from voxrecipe.ops.families.scoring import Embedder, Scores, ScoringJob
from voxrecipe.ops.families.speaker_encoder import scores
from voxrecipe.ops.families.speaker_encoder.embedding import embed_files, load_embedder
from voxrecipe.ops.families.speaker_encoder.scores import Floats, Trials
from voxrecipe.ops.families.speaker_encoder.trial_lists import read_trials, require_both_classes
from voxrecipe.runner.api import (
    Cell,
    Console,
    Section,
    Series,
    Table,
    UserError,
    count,
    thinned,
)

_MOST_CLIPS_IN_ALL_PAIRS = 5000
_MOST_CLIPS_OF_A_COHORT_SPEAKER = 20
_SMALLEST_COHORT = 10


def score(job: ScoringJob) -> Scores:
    clips, trials = _choose_trials(job)
    cohort = _choose_cohort(job.cohort, clips, job.console) if job.cohort else []
    embedder = load_embedder(job.model, job.step)
    vectors, mean_mels, is_usable = _embed(clips, embedder, job)
    trials = trials.select(is_usable[trials.first] & is_usable[trials.second])
    require_both_classes(trials, f"{job.trials or 'data'}, without its bad clips")

    cosines = scores.cosines(vectors, trials)
    same, different = scores.by_class(cosines, trials)
    misses, false_accepts = scores.error_rates(same, different)
    at_eer = int(np.maximum(misses, false_accepts).argmin())
    costs = scores.detection_costs(same, different, job.target_prior)
    speakers = _speakers(clips, trials)
    low, high = scores.interval(cosines, trials, speakers)
    eer = scores.equal_error_rate(same, different)
    baseline = scores.equal_error_rate(*scores.by_class(scores.cosines(mean_mels, trials), trials))
    min_dcf = scores.min_dcf(costs)
    if eer >= baseline:
        job.console.warn(
            f"the EER, {eer:.1%}, is no better than that of each clip's mean mel, {baseline:.1%}"
        )

    normalised, also = {}, ""
    if cohort:
        voices = _cohort_voices(cohort, embedder, replace(job, corpus=job.cohort))
        classes = scores.by_class(
            scores.as_norm(cosines, trials, vectors, voices, job.cohort_size), trials
        )
        normalised = {
            "as_norm_eer": scores.equal_error_rate(*classes),
            "as_norm_min_dcf": scores.min_dcf(scores.detection_costs(*classes, job.target_prior)),
        }
        also = "with AS-norm {:.2%} and {:.3f}, ".format(*normalised.values())

    size = f"{count(len(cosines), 'trial')} of {count(len(set(speakers)), 'speaker')}"
    return Scores(
        metrics={
            "eer": eer,
            "eer_low": low,
            "eer_high": high,
            "mean_mel_eer": baseline,
            "threshold": float(same[at_eer]),
            "min_dcf": min_dcf,
            "min_dcf_threshold": float(same[costs.argmin()]),
            **normalised,
            "trials": len(cosines),
            "target_trials": len(same),
            "clips": int(is_usable.sum()),
            "speakers": len(set(speakers)),
        },
        summary=(
            f"EER {eer:.2%} (95% interval {low:.1%} to {high:.1%}; mean mel {baseline:.1%}), "
            f"minDCF {min_dcf:.3f}, {also}threshold {same[at_eer]:.3f}, "
            f"on {size}, through {embedder.runtime}"
        ),
        sections=list(_sections(same, different)),
        libraries=["sherpa-onnx"] * (embedder.runtime == "sherpa-onnx"),
    )


def _choose_trials(job: ScoringJob) -> tuple[list[Clip], Trials]:
    """Only the clips that a trial names."""
    if (corpus := job.corpus) is None:
        raise UserError("a speaker encoder is scored on clips. Give them as data.")
    if job.trials:
        listed = read_trials(job.trials, job.encoding, corpus)
        used, places = np.unique(np.stack([listed.first, listed.second]), return_inverse=True)
        first, second = places.reshape(2, -1).astype(np.int32)
        return [corpus.clips[index] for index in used], Trials(first, second, listed.is_target)
    if len(corpus.clips) > _MOST_CLIPS_IN_ALL_PAIRS:
        raise UserError(
            f"{corpus.root}: {len(corpus.clips):,} clips are too many to compare in all pairs. "
            f"Give a list as trials, or at most {_MOST_CLIPS_IN_ALL_PAIRS:,} clips."
        )
    job.report_bad_clips((clip, "has no speaker") for clip in corpus.clips if not clip.speaker)
    clips = [clip for clip in corpus.clips if clip.speaker]
    trials = scores.all_pairs([str(clip.speaker) for clip in clips])
    require_both_classes(trials, corpus.root)
    return clips, trials


def _speakers(clips: Sequence[Clip], trials: Trials) -> list[str]:
    """Where the corpus names none, clips that target trials join are of one speaker."""
    same = trials.select(trials.is_target)
    links = coo_array((same.is_target, (same.first, same.second)), shape=(len(clips), len(clips)))
    _, groups = connected_components(links, directed=False)
    named = {group: clip.speaker for clip, group in zip(clips, groups, strict=True) if clip.speaker}
    return [
        clip.speaker or named.get(group, f"unnamed {group}")
        for clip, group in zip(clips, groups, strict=True)
    ]


def _choose_cohort(cohort: Corpus, scored: Sequence[Clip], console: Console) -> list[Clip]:
    by_speaker = defaultdict(list)
    for clip in cohort.clips:
        by_speaker[clip.speaker or clip.id].append(clip)
    if len(by_speaker) < _SMALLEST_COHORT:
        raise UserError(
            f"cohort: {cohort.root} has {count(len(by_speaker), 'speaker')}. Give at least "
            f"{_SMALLEST_COHORT}, and better hundreds, such as those that the model was trained on."
        )
    if shared := by_speaker.keys() & {clip.speaker for clip in scored}:
        console.warn(f"{len(shared)} speakers of the cohort are also scored, which skews AS-norm")
    most = _MOST_CLIPS_OF_A_COHORT_SPEAKER
    return [clip for own in by_speaker.values() for clip in own[:: math.ceil(len(own) / most)]]


def _cohort_voices(clips: Sequence[Clip], embedder: Embedder, job: ScoringJob) -> Floats:
    """Each speaker's mean embedding."""
    vectors, _, is_usable = _embed(clips, embedder, job)
    speakers = np.array([clip.speaker or clip.id for clip in clips])[is_usable]
    names, labels = np.unique(speakers, return_inverse=True)
    if len(names) < 2:
        raise UserError("cohort: too few of its clips can be used.")
    sums = np.zeros((len(names), vectors.shape[1]), np.float32)
    np.add.at(sums, labels, vectors[is_usable])
    return scores.unit(sums)


def _embed(
    clips: Sequence[Clip], embedder: Embedder, job: ScoringJob
) -> tuple[Floats, Floats, NDArray[np.bool_]]:
    shapes = embedder.embed(np.zeros(embedder.min_samples, np.float32))
    vectors, mean_mels = (np.zeros((len(clips), len(each)), np.float32) for each in shapes)
    is_usable, faults = np.ones(len(clips), bool), []
    files = [clip.audio for clip in clips]
    with closing(embed_files(files, embedder, job.console)) as results:
        for index, result in enumerate(results):
            job.stop_if_asked()
            if isinstance(result, str):
                is_usable[index] = False
                faults.append((clips[index], result))
            else:
                vectors[index], mean_mels[index] = result
    job.report_bad_clips(faults)
    return vectors, mean_mels, is_usable


def _sections(same: Floats, different: Floats) -> Iterator[Section]:
    misses, false_accepts = scores.error_rates(same, different)
    rows: list[list[Cell]] = []
    for bound in (0.1, 0.01, 0.001, 0.0001):
        # A rate needs several errors behind it to mean anything.
        if bound * len(different) >= 4 and (false_accepts <= bound).any():
            at = int((false_accepts <= bound).argmax())
            threshold = round(float(same[at]), 4)
            rows.append([threshold, f"{false_accepts[at]:.2%}", f"{misses[at]:.2%}"])
    caption = "Take two clips for one speaker when their cosine is at least the threshold."
    yield Table(
        title="Thresholds",
        caption=caption,
        columns=["threshold", "false accepts", "misses"],
        rows=rows,
    )
    x, y = ndtri(false_accepts), ndtri(misses)
    is_drawn = np.isfinite(x) & np.isfinite(y)
    if points := list(zip(x[is_drawn].tolist(), y[is_drawn].tolist(), strict=True))[::-1]:
        yield Series(
            title="DET curve",
            caption="In normal deviates: 0 is 50%, -1.28 is 10%, -2.33 is 1%, -3.09 is 0.1%.",
            x_label="false accepts",
            y_label="misses",
            lines={"DET": thinned(points)},
        )
    yield scores.distributions("Speaker scores", same, different)
