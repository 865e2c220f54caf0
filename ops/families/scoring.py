"""What `speak` and `evaluate` ask of a family, and what they get back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from voxrecipe.ops.corpus import Clip, Corpus
from voxrecipe.ops.corpus.rejects import Rejects
from voxrecipe.ops.training.provenance import Sentences
from voxrecipe.runner.api import Console, Metric, Section, Step, UserError


@dataclass(frozen=True)
class SpeakerOptions:
    model: str
    language: str | None
    seed: int
    references: Mapping[str, str] = field(default_factory=dict)
    """For a baseline that can clone: the clips of the speakers that it is compared on."""


@dataclass(frozen=True, kw_only=True)
class Speaker:
    """A model that is loaded, and ready to speak."""

    say: Callable[[str, int], Any]
    """From a text and the index of a speaker to mono float32 samples."""
    sample_rate: int
    runtime: str
    """What runs it: "PyTorch"."""
    answer: Callable[[str], Any] | None = None
    """For a dialogue model: from the path of a spoken question to the samples of its reply."""
    speakers: Sequence[str] = ()
    language: str | None = None
    trained_on: Sentences | None = None
    """The sentences that it may have been trained on. None if nothing is known of them."""
    base: str | None = None
    """The model that it was tuned from. `training.provenance` records both."""
    references: Mapping[str, str] = field(default_factory=dict)
    """Each speaker's clip, if it takes its voices from recordings."""


@dataclass(frozen=True, kw_only=True)
class Embedder:
    """A speaker encoder that is loaded."""

    embed: Callable[[Any], tuple[Any, Any]]
    """From mono samples to their embedding, and their mean log mel, which is the baseline."""
    sample_rate: int
    min_samples: int
    runtime: str
    workers: int = 2
    """How many threads may call `embed` at once."""


@dataclass(frozen=True, kw_only=True)
class ScoringJob:
    model: str
    corpus: Corpus | None
    trials: str | None
    target_prior: float
    encoding: str
    on_error: str
    console: Console
    step: Step | None
    """None in the command."""
    cohort: Corpus | None = None
    cohort_size: int = 0

    def report_bad_clips(self, faults: Iterable[tuple[Clip, str]]) -> None:
        """Fail or warn, as `on_error` says. Each clip comes with its reason."""
        if self.corpus:
            rejects = Rejects(self.corpus, ())
            for clip, reason in faults:
                rejects.add(clip, reason)
            if failure := rejects.judge(self.console, self.on_error):
                raise UserError(failure)

    def stop_if_asked(self) -> None:
        if self.step and self.step.stop_requested:
            raise KeyboardInterrupt


@dataclass(frozen=True, kw_only=True)
class Scores:
    metrics: Mapping[str, Metric]
    summary: str
    sections: Sequence[Section] = ()
    details: Mapping[str, object] = field(default_factory=dict)
    """More for the JSON report."""
    libraries: Sequence[str] = ()
    """The distributions that this model needed beside its family's, for the lock file."""


@dataclass(frozen=True, kw_only=True)
class Scorer:
    score: Callable[[ScoringJob], Scores]
    metrics: tuple[str, ...]
    """Those that a bound may name."""
    rates: tuple[str, ...] = ()
    """More of them, which are fractions: a bound above 1 on one of these is refused."""


def read_lines(file: str, encoding: str) -> list[str]:
    """A list of trials or of sentences, as an editor may have saved it."""
    try:
        return Path(file).read_text(encoding).removeprefix("\ufeff").split("\n")
    except UnicodeError as error:
        raise UserError(
            f"{file}: is not {encoding} text ({error}). Set encoding, or save it as UTF-8."
        ) from error
