"""Write the token files that a plan finds wanting."""

from collections.abc import Callable, Mapping
from typing import Any

from voxrecipe.ops.corpus.audio import AudioError
from voxrecipe.ops.parallel import run_all
from voxrecipe.ops.speech_codecs.token_file import digest_tokens, serialise
from voxrecipe.ops.speech_codecs.tokenizer import Tokenizer
from voxrecipe.ops.tokenize.cache import Cache, digest_file
from voxrecipe.ops.tokenize.journal import Record
from voxrecipe.ops.tokenize.plan import FILE_THREADS, Job, Plan
from voxrecipe.ops.tokenize.shards import NOT_ENCODED, Failure
from voxrecipe.runner.api import ItemError, Step


class Filler:
    """Results are kept by audio path, and are whole even after an exception."""

    def __init__(self, plan: Plan, cache: Cache, step: Step) -> None:
        self._jobs, self._cache, self._step = plan.jobs, cache, step
        self.records = plan.ready
        self.failures: dict[str, Failure] = {}
        self.encoded: set[str] = set()
        self.relinked: set[str] = set()

    def fill(
        self, open_tokenizer: Callable[[], Tokenizer[Any]], known_failures: Mapping[str, Failure]
    ) -> None:
        """Copy what can be copied. A tokenizer is opened only if something is left."""
        copyable = [job for job in self._jobs if job.donors]
        run_all(self._relink, copyable, self._step, label="relinking", threads=FILE_THREADS)
        left = []
        for job in self._jobs:
            first = job.targets[0]
            if first.path in self.records or first.path in self.failures:
                continue
            if failure := known_failures.get(first.audio):
                self._fail(job, failure)
            else:
                left.append(job)
        if left:
            tokenizer = open_tokenizer()
            run_all(
                lambda job: self._encode(job, tokenizer),
                left,
                self._step,
                label="encoding",
                threads=tokenizer.threads,
                within=tokenizer,
            )

    def _relink(self, job: Job) -> None:
        for donor in sorted(job.donors, key=lambda record: record.unverified):
            if content := self._cache.read(donor):
                self._write(job, content, donor)
                self.relinked.update(target.path for target in job.targets)
                return

    def _encode(self, job: Job, tokenizer: Tokenizer[Any]) -> None:
        first = job.targets[0]
        try:
            tokens = tokenizer.encode(first.path)
        except AudioError as error:
            self._fail(job, Failure(error.check, error.reason))
        except ItemError as error:
            self._fail(job, Failure(NOT_ENCODED, str(error)))
        else:
            content = serialise(tokens)
            record = Record(
                name=first.name,
                audio=first.audio,
                file=digest_file(content),
                values=digest_tokens(tokens),
                frames=tokens.shape[1],
            )
            self._write(job, content, record)
            self.encoded.add(first.path)

    def _write(self, job: Job, content: bytes, like: Record) -> None:
        for target in job.targets:
            try:
                self.records[target.path] = self._cache.write(
                    target.name, content, like, replaces=target.file is not None
                )
            except ItemError as error:
                self.failures[target.path] = Failure(NOT_ENCODED, str(error))

    def _fail(self, job: Job, failure: Failure) -> None:
        self.failures.update((target.path, failure) for target in job.targets)
