from itertools import islice, takewhile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from voxrecipe.ops.training.batches import Sampler, prefetched
from voxrecipe.ops.training.plan import Example, TrainingPlan, split
from voxrecipe.ops.training.snapshots import Position
from voxrecipe.runner.api import UserError

quick = settings(derandomize=True, max_examples=30, deadline=None)


def plan_of(count, **options):
    lengths = np.random.default_rng(0).integers(100, 1000, count)
    train = [Example(id=str(index), length=int(length)) for index, length in enumerate(lengths)]
    return TrainingPlan(
        task="", setup=None, train=train, held_out=[], identity={}, content="", **options
    )


def until_epoch(sampler, epoch, start=None):
    return list(takewhile(lambda step: step[0].epoch < epoch, sampler.steps(start or Position())))


@quick
@given(count=st.integers(8, 200), size=st.integers(1, 8), stop=st.integers(1, 60))
def test_a_resume_deals_what_an_unbroken_run_would(count, size, stop):
    unbroken = list(islice(Sampler(plan_of(count), 3, size).steps(Position()), stop + 20))
    resumed = Sampler(plan_of(count), 3, size).steps(unbroken[stop - 1][2])
    for (before, indices, _), (same, again, _) in zip(unbroken[stop:], resumed, strict=False):
        assert (before, indices.tolist()) == (same, again.tolist())


@quick
@given(count=st.integers(24, 200), old=st.integers(1, 8), new=st.integers(1, 8))
def test_other_ranks_finish_the_epoch_without_repeating_an_example(count, old, new):
    begun = until_epoch(Sampler(plan_of(count), 0, old), 1)[:2]
    sampler, position = Sampler(plan_of(count), 0, new), begun[-1][2]
    seen = np.concatenate([step[1] for step in begun + until_epoch(sampler, 1, position)])
    assert len(set(seen)) == len(seen) > count - new
    assert sampler.last_step(position, None, 3) == 2 + len(until_epoch(sampler, 3, position))


def test_batches_hold_like_lengths_and_are_others_in_each_epoch():
    plan = plan_of(1003)
    steps = [indices for _, indices, _ in until_epoch(Sampler(plan, 0, 8), 2)]
    lengths = np.array([example.length for example in plan.train])[steps]
    assert lengths.sum() / (8 * lengths.max(axis=1).sum()) > 0.95  # Random batches give 0.6.
    assert abs(np.corrcoef(np.arange(32), lengths[:32].mean(axis=1))[0, 1]) < 0.6
    assert len({frozenset(indices) for indices in steps}) == len(steps)
    assert len(set(np.concatenate(steps))) == 1003


def test_only_repeatable_examples_may_be_fewer_than_a_step():
    with pytest.raises(UserError, match=r"takes 8 examples .* only 5"):
        Sampler(plan_of(5), 0, 8)
    _, indices, _ = next(Sampler(plan_of(5, repeatable=True), 0, 8).steps(Position()))
    assert (len(indices), set(indices)) == (8, set(range(5)))


def test_the_split_stays_put_when_clips_are_added():
    ids = [f"clip{number}" for number in range(2000)]
    train, held_out = split(ids[:300], 0.1, str)
    more_train, more_held_out = split(ids[::-1], 0.1, str)
    assert set(train) < set(more_train)
    assert set(held_out) < set(more_held_out)
    assert 160 < len(more_held_out) < 240


def test_copies_of_a_clip_stay_on_its_side():
    ids = [f"clip{number}" for number in range(300)]
    copies = [f"{id} copy" for id in ids]
    sides = split([*ids, *copies], 0.1, str, lambda id: id.removesuffix(" copy"))
    for side, own in zip(sides, split(ids, 0.1, str), strict=True):
        assert side == [*own, *(f"{id} copy" for id in own)]


@pytest.mark.parametrize("share", [0.001, 0.999])
def test_neither_side_of_a_split_is_empty(share):
    assert all(split(["a", "b", "c"], share, str))
    with pytest.raises(UserError, match="held_out: 0"):
        split(["a"], share, str)


def test_prefetching_keeps_the_order_and_stays_only_a_little_ahead():
    source = iter(range(100))
    assert list(islice(prefetched(str, source, workers=3), 10)) == list(map(str, range(10)))
    assert next(source) < 16


@quick
@given(count=st.integers(1, 1500), size=st.integers(1, 9), seed=st.integers(0, 9))
def test_the_order_is_the_released_one(count, size, seed):
    plan, rng = plan_of(count, repeatable=True), np.random.default_rng([seed, 0])
    steps = max(count, size) // size
    used = np.resize(rng.permutation(count), steps * size)
    pools = np.arange(len(used)) // (size * min(max(1, steps // 4), 32))
    used = used[np.lexsort(([plan.train[index].length for index in used], pools))]
    found = [indices for _, indices, _ in until_epoch(Sampler(plan, seed, size), 1)]
    np.testing.assert_array_equal(found, rng.permutation(used.reshape(steps, size)))
