"""What the ranks get of a plan. The oracles are the released code's plain lists and formulas."""

import hashlib
import json
import tracemalloc
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from voxrecipe.ops.corpus import Clip
from voxrecipe.ops.families.speaker_encoder.params import SpeakerEncoderParams
from voxrecipe.ops.families.speaker_encoder.prepare import TrainingCrop, TrainingCrops
from voxrecipe.ops.training.clips import Recording
from voxrecipe.ops.training.job import Job, RunFolder
from voxrecipe.ops.training.plan import Example, TrainingPlan, split


class Word(Example, frozen=True, kw_only=True):
    """A plugin's, with fields that no schema describes."""

    audio: Path
    extra: object = None


def words(numbers):
    return [
        Word(id=f"w{n}", length=n % 97, audio=Path(f"{n}.wav"), extra=(n, {n})) for n in numbers
    ]


def plan_of(train, held_out=(), setup=None):
    return TrainingPlan(
        task="", setup=setup, train=train, held_out=held_out, identity={}, content="", benchmark="b"
    )


def sha256(*values):
    lines = (json.dumps(value, separators=(",", ":"), ensure_ascii=False) for value in values)
    return hashlib.sha256("".join(f"{line}\n" for line in lines).encode()).hexdigest()[:16]


@pytest.fixture
def saved(tmp_path_factory):
    def saved(plan, **params):
        folder = tmp_path_factory.mktemp("job")
        Job(
            params=SpeakerEncoderParams(data="", **params),
            task="",
            identity={},
            conditions={},
            run=RunFolder(folder),
            **dict.fromkeys(("folder", "output", "best_output"), folder),
        ).save(plan.evaluating_at_most(params.get("eval_examples", 2000)))
        return Job.load(folder)

    return saved


@pytest.mark.parametrize("count", [0, 1, 16, 50])
def test_a_plugins_lists_reach_the_ranks_as_they_were(saved, count):
    train, held_out = words(range(count)), words(range(100, 100 + count))
    found = saved(plan_of(train, held_out)).load_plan()
    assert [found.train[index] for index in np.arange(-count, count)] == train * 2
    assert (list(found.held_out), found.held_out[3:40:2]) == (held_out, held_out[3:40:2])
    assert found.train.lengths.dtype == np.int64
    assert found.train.lengths.tolist() == [word.length for word in train]
    assert found.clips_digest() == "#" + sha256([w.id for w in train], [w.id for w in held_out])
    with pytest.raises(IndexError):
        found.train[count]


def test_a_rank_holds_no_copy_of_the_plan_and_cannot_change_anothers(saved):
    job = saved(plan_of(words(range(20_000)), setup=np.arange(1e6)))
    tracemalloc.start()
    mine, yours = job.load_plan(), job.load_plan()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100_000  # The lengths alone take 160 kB.
    mine.setup[5] = -1
    assert (yours.setup[5], job.load_plan().setup[5], mine.setup[-1]) == (5, 5, 999_999)


def test_the_split_is_the_released_one():
    ids = [f'клип "{number}"' for number in range(500)]
    assert split(ids, 0.2, str)[1] == [id for id in ids if int(sha256(id), 16) / 16**16 < 0.2]


def test_evaluation_takes_the_same_few_examples_and_training_none_of_the_rest(saved):
    train, held_out = words(range(10)), words(range(10, 2510))
    plan = plan_of(train, held_out)
    capped = saved(plan).load_plan()
    lowest = set(sorted((word.id for word in held_out), key=sha256)[:2000])
    assert list(capped.held_out) == [word for word in held_out if word.id in lowest]
    assert list(capped.train) == train

    def benchmark(plan, **params):
        return saved(plan, **params).load_plan().benchmark

    assert benchmark(plan, eval_examples=None) == benchmark(plan, eval_examples=2500) == "b"
    assert benchmark(plan) == capped.benchmark
    others = benchmark(plan, eval_examples=1999), benchmark(replace(plan, benchmark="c"))
    assert len({"b", capped.benchmark, *others}) == 4


def test_the_encoders_crops_are_the_released_ones(saved):
    rng, crop, expected = np.random.default_rng(0), 48000, []
    # Halves round to the even count, and a clip may be shorter than its crop.
    ends = [72000, 120000, 100, 48000, *rng.integers(1000, 2_000_000, 60).tolist()]
    rates = [24000] * 4 + rng.choice([8000, 22050, 44100], 60).tolist()
    clips = [Clip(f"é{n}", f"/caf\udce9/{n}.wav", f"s{n % 7}") for n in range(len(ends))]
    for clip, rate, end in zip(clips, rates, ends, strict=True):
        frames = min(end, -(-crop * rate // 24000))
        count = round(end / frames)
        shared = {"id": f"{clip.id}|{clip.speaker}", "audio": clip.audio, "speaker": clip.speaker}
        shared |= {"length": crop, "frames": frames, "sample_rate": rate, "end": end}
        starts = [(end - frames) * index // count for index in range(count + 1)]
        expected += (TrainingCrop(**shared, earliest=a, latest=b) for a, b in pairwise(starts))

    recordings = list(map(Recording, clips, rates, [end + 9 for end in ends]))
    plan = saved(plan_of(TrainingCrops(recordings, ends, crop, 24000))).load_plan()
    assert list(plan.train) == expected
    assert plan.train.lengths.tolist() == [crop] * len(expected)
    assert plan.clips_digest() == "#" + sha256([each.id for each in expected], [])
