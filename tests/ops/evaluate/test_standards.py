"""The intervals, and the bounds that every voice must meet."""

import numpy as np
import pytest
from scipy import stats

from voxrecipe.ops.evaluate.metrics import Estimate, Results
from voxrecipe.ops.evaluate.standards import default_bounds


def test_interval_of_a_mean_is_near_student_s():
    values = np.random.default_rng(0).normal(3, 0.5, 100)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert Estimate.mean(values).interval == pytest.approx(expected, abs=0.015)


def test_few_words_without_an_error_prove_little():
    exact = stats.binomtest(0, 100, alternative="less").proportion_ci()
    assert Estimate.rate([(0, 10)] * 10).interval == pytest.approx(exact, abs=0.001)
    assert Estimate.rate([(0, 10)]).interval is None


def reader(errors, likeness=0.5, quality=4):
    """Of twenty sentences of ten words, the first have these errors."""
    return {
        "wer": Estimate.rate([(wrong, 10) for wrong in [*errors, *[0] * 20][:20]]),
        "likeness": Estimate.mean(np.resize(likeness, 20)),
        "quality": Estimate.mean([quality] * 20),
    }


@pytest.mark.parametrize(
    ("voice", "baseline", "real", "missed", "warned"),
    [
        (reader([1] * 4, 0.8), reader([1] * 2), {}, [], ""),
        (reader([2] * 12, 0.8), reader([1] * 2), {}, ["wer"], ""),
        (reader([10, 2], 0.8), reader([]), {}, [], "may have lost words"),
        (reader([], 0.49), reader([]), {}, ["likeness"], ""),
        (reader([], [0.4, 0.48]), reader([]), {}, ["likeness"], ""),
        (reader([], [0.45, 0.54]), reader([]), {}, [], "nothing shows"),
        (reader([]), reader([]), {}, [], "nothing shows"),
        (reader([], 0.8, 3.3), reader([]), {}, [], "quality is 0.70 below"),
        (reader([2] * 20, 0.8), reader([9] * 20), {}, [], ""),
        (reader([6] * 20, 0.8), reader([9] * 20), {}, ["wer"], "unless the recognizer is weak"),
        (reader([9] * 20), {}, reader([8] * 20), ["wer"], "its score says little"),
    ],
)
def test_default_bounds(voice, baseline, real, missed, warned):
    warnings = []
    bounds = default_bounds(Results(voice, baseline, real), warnings.append)
    assert [bound.metric for bound in bounds if not bound.ok] == missed
    assert [warned in warning for warning in warnings] == [True] * bool(warned)
