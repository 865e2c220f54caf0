"""A training goes back to its retired snapshots. They are stand-ins here, so nothing launches."""

import pytest

from tests.support import step


@pytest.fixture
def train(project):
    project.write(step("train", "snapshots"))

    def train(*options, expect=0, **params):
        changes = [f"--set=train.{name}={value}" for name, value in params.items()]
        return project.run(*changes, *options, expect=expect).steps["train"]["metrics"]["from"]

    return train


@pytest.mark.parametrize("other", [{"lr": 0.5}, {"lr": 0.5, "dies_at": 0}])
def test_an_unfinished_training_goes_on_after_an_experiment(train, other):
    train(dies_at=6, expect=1)
    assert train(**other, expect=int("dies_at" in other)) == 0
    assert train() == 6


def test_an_unfinished_experiment_outlasts_going_back(train):
    train()
    train(lr=0.25)
    train(lr=0.5, dies_at=4, expect=1)
    train()
    assert train(max_steps=12) == 10
    assert train(lr=0.5) == 4


def test_an_earlier_batch_size_gets_its_own_run_back(train):
    train()
    assert train(batch_size=1) == 0
    assert train(max_steps=12) == 10
    assert train(batch_size=1, max_steps=14) == 12  # An unfinished run that is further goes on.


def test_steps_past_a_lowered_end_come_back(train):
    train()
    assert train(max_steps=4) == 4
    assert train(max_steps=12) == 10


def test_what_force_gave_up_stays_retired(train):
    train()
    train(max_steps=4)
    train("--force=train", dies_at=2, expect=1)
    train(lr=0.5)
    assert train(max_steps=12) == 2
