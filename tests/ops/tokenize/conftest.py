import pytest

from tests.ops.speech_codecs.support import save_codec
from tests.ops.tokenize.support import Job, write_clip
from voxrecipe.ops.speech_codecs import codec


@pytest.fixture(scope="session")
def mimi(tmp_path_factory):
    return save_codec("mimi", tmp_path_factory.mktemp("mimi"))


@pytest.fixture
def job(project, mimi):
    """Four clips, a tiny Mimi and a shared root."""
    for number in range(4):
        write_clip(project.folder / "corpus" / f"{number}.wav", seed=number)
    return Job(project, data="corpus", tokenizer=mimi, output_root="root")


@pytest.fixture
def forbid_models(monkeypatch):
    """Call it, and from then on loading a codec fails the step."""
    return lambda: monkeypatch.setattr(codec, "load_codec", None)
