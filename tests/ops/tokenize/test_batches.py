"""The batches that a GPU gets, forced on the CPU, and what a stopped run lets go of."""

import gc
import weakref

import pytest
import soxr
import torch

from tests.ops.speech_codecs.support import save_codec
from tests.ops.tokenize.support import write_clip
from tests.support import step
from voxrecipe.ops.speech_codecs import batching, codec, tokenizer

SECONDS = (0.08, 0.97, 0.99, 1.01, 1.3, 1.35, 1.41)


@pytest.fixture
def force_batches(monkeypatch):
    """Call it with the rows that fit in memory. Gives the shape of each batch that ran."""

    def force(fitting=99):
        shapes, encode_batch = [], codec.Codec.encode_batch

        def record(self, clips, rows, frames):
            if rows > fitting:
                raise torch.OutOfMemoryError
            shapes.append((len(clips), rows, frames))
            return encode_batch(self, clips, rows, frames)

        monkeypatch.setattr(tokenizer, "takes_batches", lambda device: True)
        monkeypatch.setattr(batching, "_MOST_ROWS", 4)
        monkeypatch.setattr(codec.Codec, "encode_batch", record)
        return shapes

    return force


@pytest.fixture
def varied(job, monkeypatch):
    """Clips of many lengths, one too long for a batch, and one that is broken."""
    monkeypatch.setattr(tokenizer, "_READ_AHEAD_SECONDS", 2)
    for number, seconds in enumerate((*SECONDS, 2.5), 4):
        write_clip(job.corpus / f"{number}.wav", number, seconds)
    (job.corpus / "broken.wav").write_bytes(b"")
    job.params |= {"on_error": "skip", "device": "cpu"}
    return job


@pytest.mark.parametrize("family", ["mimi", "encodec", "dac"])
def test_batches_write_the_files_that_single_clips_do(varied, force_batches, family):
    varied.params["tokenizer"] = save_codec(family, varied.project.folder / family)
    varied.run()
    alone, shapes = varied.files(), force_batches()
    assert varied.counts(overwrite=True) == (12, 0, 1)
    assert varied.files() == alone
    assert {rows for _, rows, _ in shapes} == {4} and max(shapes)[0] == 4


@pytest.mark.parametrize("fitting", [3, 0])
def test_a_batch_too_large_for_the_device_is_divided(varied, force_batches, fitting):
    varied.run()
    alone, shapes = varied.files(), force_batches(fitting)
    varied.run(overwrite=True)
    assert varied.files() == alone
    assert {rows for _, rows, _ in shapes} == ({2} if fitting else set())


def test_a_batchs_shape_follows_from_the_clip_and_pads_little():
    buckets = batching.Buckets(1920)
    full = [buckets.add(frames, frames, print) for frames in 3 * list(range(1, 376))]
    batches = [*filter(None, full), *buckets.take_rest()]
    assert sum(len(batch.clips) for batch in batches) == 3 * 375
    assert all(own <= b.frames < own * 9 / 8 for b in batches for own, _ in b.clips)
    assert len({(own, b.rows, b.frames) for b in batches for own, _ in b.clips}) == 375
    assert max(batch.rows * batch.frames for batch in batches) * 1920 <= 1 << 21


def watch(monkeypatch, owner, name):
    """Weak references to all that `owner.name` returns."""
    made, make = [], getattr(owner, name)

    def record(*arguments, **options):
        made.append(weakref.ref(result := make(*arguments, **options)))
        return result

    monkeypatch.setattr(owner, name, record)
    return made


def test_the_model_is_gone_before_the_device_is_asked_to_free_it(job, monkeypatch):
    models, alive = watch(monkeypatch, codec, "load_codec"), []
    monkeypatch.setattr(tokenizer, "free_gpu_memory", lambda: alive.extend(m() for m in models))
    job.run(device="cpu")
    assert alive == [None]


@pytest.mark.parametrize("op", ["tokenize", "segment"])
def test_an_interrupted_step_leaves_soxr_no_resampler_to_report(job, monkeypatch, op):
    """The program exits without collecting cycles, and soxr lists each object that is left."""

    def interrupt(*_):
        raise KeyboardInterrupt

    resamplers = watch(monkeypatch, soxr, "ResampleStream")
    write_clip(job.project.folder / "long" / "a.wav", seconds=100, rate=22050)
    monkeypatch.setattr(codec.Codec, "encode", interrupt)
    monkeypatch.setattr("voxrecipe.ops.listening.voice_activity._model", interrupt)
    params = job.params | {"data": "long"} if op == "tokenize" else {"input": "long"}
    job.project.write(step("stopped", op, **params))
    gc.disable()
    try:
        assert "interrupted" in job.project.run(expect=None).stderr
        assert resamplers and not any(each() for each in resamplers)
    finally:
        gc.enable()


@pytest.mark.cuda
@pytest.mark.parametrize("family", ["mimi", "encodec", "dac"])
def test_a_gpu_gives_the_tokens_of_the_cpu_in_any_shard_and_is_freed(varied, family):
    varied.params["tokenizer"] = save_codec(family, varied.project.folder / family)
    varied.run()
    names = [row["audio"] for row in varied.manifest()]
    on_cpu = torch.cat([varied.tokens(name) for name in names], 1)
    varied.run(device="cuda", overwrite=True)
    on_gpu, files = torch.cat([varied.tokens(name) for name in names], 1), varied.files()
    assert (on_gpu != on_cpu).any(0).float().mean() < 0.01

    gpus = range(torch.cuda.device_count())
    reserved = sum(map(torch.cuda.memory_reserved, gpus))
    gc.collect()
    torch.cuda.empty_cache()
    assert sum(map(torch.cuda.memory_reserved, gpus)) == reserved

    varied.run("--out", "shard", device="cuda", overwrite=True, shard="1/2")
    assert varied.files() == files
