import pytest

from tests.ops.training.support import encoder_step
from tests.support import Project


@pytest.fixture(scope="session")
def reference_step():
    """Uses all that a resume must restore: several epochs, accumulation, a schedule, momentum."""
    return lambda **params: encoder_step(
        **{
            "max_steps": 100,
            "batch_size": 2,
            "accumulate": 2,
            "lr": 0.003,
            "schedule": "cosine",
            "warmup_steps": 5,
            "log_every": 10,
            "checkpoint_every": 7,
            "eval_every": 50,
            "held_out": 0.2,
            **params,
        }
    )


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory, reference_step):
    project = Project(tmp_path_factory.mktemp("unbroken"))
    project.write(reference_step(keep_checkpoints=2))
    project.metrics = project.run().steps["train"]["metrics"]
    return project
