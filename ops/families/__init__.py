"""A family is all that voxrecipe knows of one kind of model. The model ops only dispatch to it.

Families, ours included, are found through the entry point group `voxrecipe.families`.
"""

import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from voxrecipe.ops.checkpoint import locate_description, read_info, sibling_files
from voxrecipe.ops.families.formats import Format
from voxrecipe.ops.families.scoring import Embedder, Scorer, Speaker, SpeakerOptions
from voxrecipe.ops.kinds import DATASET
from voxrecipe.ops.training.params import TrainingParams
from voxrecipe.ops.training.plan import TrainingPlan
from voxrecipe.runner.api import (
    Console,
    Highlight,
    Kind,
    Outcome,
    Pending,
    Problem,
    Registry,
    Step,
    UserError,
    WiringError,
    did_you_mean,
)


@dataclass(frozen=True, kw_only=True)
class Family:
    """Keep the declaring module light: name functions that import torch through `lazy`."""

    noun: str
    """For messages: "speaker encoder"."""
    params: type[TrainingParams]
    """Its tag is the family's name, the entry point's name, and `task` in a recipe."""
    prepare: Callable[[Any, str | None, Step], TrainingPlan]
    """Checks the data and plans a training, from the checkpoint if `optimize` gave one."""
    data: Kind = DATASET
    """What it trains on."""
    recognises: Callable[[Path], bool] = lambda path: False
    """Whether a file or folder without `voxrecipe.json` is a model of this family."""
    takes_if_asked: Callable[[Path], bool] = lambda path: False
    """Whether it takes a model that another family recognises, for a job that names this one."""
    is_fallback: bool = False
    """Whether its loader is tried on a model that no family recognises, to say what is wrong."""
    side_files: Callable[[Path], Iterable[Path]] = lambda file: ()
    """The files beside such a file that loading it may read, if they exist."""
    needs: Callable[[str], Iterable[Problem]] = lambda checkpoint: ()
    """What this installation lacks for one model, by its path or hub id. It asks no hub."""
    tuning_defaults: Callable[[Any, Set[str]], Mapping[str, object]] = lambda params, written: {}
    """`optimize`'s `Op.defaults`, for a checkpoint that is this family's or is on the hub."""
    tuned_trait: Callable[[Any], str | None] = lambda params: None
    """What `tuning_defaults` must know of the checkpoint that these parameters of `optimize` will
    give. A later step reads it with `trait_of`, before that checkpoint exists."""
    version: Callable[[Any], int] = lambda new: 1
    """Raise it when its steps must run again. It gets the parameters of a new model, or None."""
    fixed_by_checkpoint: tuple[str, ...] = ()
    """The parameters that `optimize` does not take."""
    base_model: str | None = None
    """The parameter, if any, in which `train-ddp` also takes a model to start from."""
    planned: tuple[str, ...] = ()
    """Parameters that `prepare` decides if they are null, and puts in its plan's `identity`."""
    new_model: Mapping[str, object] = field(default_factory=dict)
    """What null parameters stand for without a checkpoint, as JSON values, for the record."""
    formats: Mapping[str, Format] = field(default_factory=dict)
    """By the file's suffix, without its dot. The first is the default."""
    best_by: tuple[str, ...] = ()
    """The metrics of its training, so that a misspelt one is refused early. Empty allows any."""
    highlights: tuple[Highlight, ...] = ()
    """The one or two that lead a training's card in the report, each made by `trained`."""
    speaker: Callable[[SpeakerOptions, Console, Step | None], Speaker] | None = None
    """Loads a model to speak with. That gives it `speak`, and `evaluate` through a recognizer."""
    speaker_files: Callable[[Path], Iterable[Path]] = lambda model: ()
    """The files elsewhere that speaking with a model reads, such as its codec's."""
    embedder: Callable[[str, Step | None], Embedder] | None = None
    """Loads a model that turns a clip into a voice vector."""
    scorer: Scorer | None = None
    """Its own way to `evaluate`, in place of a recognizer."""
    libraries: tuple[str, ...] = ()
    """The distributions that it uses beside numpy and torch, for the lock file."""

    @property
    def name(self) -> str:
        return str(self.params.__struct_config__.tag)

    @property
    def is_ours(self) -> bool:
        return self.params.__module__.startswith(__name__)

    def train(self, params: TrainingParams, checkpoint: str | None, step: Step) -> Outcome:
        from voxrecipe.ops.training.session import train

        plan = self.prepare(params, checkpoint, step)
        outcome = train(params, plan, step, is_tuning=bool(checkpoint or self.base_model))
        # The runner takes from these the ones that the recipe left null.
        used = {
            **params.values(*params.__struct_fields__),
            **(self.new_model if checkpoint is None else {}),
            **{name: plan.identity[name] for name in self.planned},
            "task": self.name,
            "lr": params.peak_lr,
        }
        return replace(outcome, chosen={**used, **outcome.chosen}, libraries=self.libraries)


FAMILIES = Registry("voxrecipe.families", Family)


def trained(metric: str, label: str = "", form: str = ".3g") -> Highlight:
    """An evaluation metric at the end of a training, above its value at the start."""
    start = f"from {{{metric}_before:{form}}}"
    return Highlight(f"{metric}_after", label or metric.replace("_", " "), form, (start,))


def training_highlights(params: Mapping[str, Any], metrics: Mapping[str, Any]) -> list[Highlight]:
    """Two scores and the length. The family's come first, then `best_by`, then the loss."""
    task = params.get("task")  # The first release did not record it for `optimize`.
    offered = [
        *(each for one in installed() if task in (None, one.name) for each in one.highlights),
        trained(params.get("best_by") or "held_out_loss"),
        Highlight("loss_last", "training loss", ".3g", ("from {loss_first:.3g}",)),
    ]
    measured: dict[str, Highlight] = {}
    for each in offered:
        if metrics.get(each.metric) is not None:
            measured.setdefault(each.metric, each)
    steps = Highlight("steps", form=",", notes=("the best is step {best_step:,}",))
    return [*list(measured.values())[:2], steps]


def lazy(name: str) -> Callable[..., Any]:
    """The function `module:function`, imported when it is first called."""
    return lambda *arguments, **options: pkgutil.resolve_name(name)(*arguments, **options)


def installed() -> list[Family]:
    """Ours first, so that no plugin changes what a recipe means. `doctor` names broken ones."""
    loaded = FAMILIES.load_all(warn=lambda message: None).values()
    return sorted(loaded, key=lambda family: not family.is_ours)


def modules_of(*models: str | None) -> list[str]:
    """For `Op.plugins`."""
    return [each.params.__module__ for one in models if one for each in possible_families(one)]


def versions_for(model: str, among: Iterable[Family] | None = None) -> dict[str, int]:
    """For `Op.readers`."""
    return {each.noun: each.version(None) for each in possible_families(model, among)}


def needs_of(model: str) -> list[Problem]:
    """For `Op.check`."""
    known = [] if isinstance(model, Pending) else possible_families(model)
    return [problem for family in known for problem in family.needs(model)]


def possible_families(model: str, among: Iterable[Family] | None = None) -> list[Family]:
    """A model on the hub may turn out to be of any family."""
    family = expected_family(model, asked=among or ())
    return [family] if family else list(among or installed())


def files_beside(name: str | None) -> list[str]:
    """For `Op.reads`: what else is read of a model that is given as one file."""
    if name is None or not (path := Path(name)).is_file():
        return []
    files = sibling_files(path)
    with suppress(UserError):  # The step says what is wrong with the model.
        files += family.side_files(path) if (family := family_of(name)) else ()
    return [str(file) for file in dict.fromkeys(files) if file != path and file.is_file()]


def require_metric(family: Family, best_by: str | None) -> None:
    if best_by and family.best_by and best_by not in family.best_by:
        advice = did_you_mean(best_by, family.best_by)
        raise WiringError(f'a {family.noun} has no metric "{best_by}".{advice}', "best_by")


def family_of(
    checkpoint: str, step: Step | None = None, asked: Iterable[Family] = ()
) -> Family | None:
    """The family of a checkpoint, given its path or hub id. None if no family recognises it.

    A published model may hold parts of two families. Then one of those `asked` for gets it.
    """
    path = locate_description(checkpoint, step)
    if (info := read_info(path)) is None:
        willing = next((family for family in asked if family.takes_if_asked(path)), None)
        return willing or next((each for each in installed() if each.recognises(path)), None)
    if info.task not in FAMILIES:
        message = f'{checkpoint}: its family is "{info.task}". Install the plugin that provides it.'
        raise WiringError(message, "checkpoint")
    return FAMILIES[info.task]


def expected_family(
    source: str, default: Family | None = None, asked: Iterable[Family] = ()
) -> Family | None:
    """Like `family_of`, but before anything runs: it asks no hub, and reads no step's output.

    `default` is for a local checkpoint that no family recognises.
    """
    if isinstance(source, Pending):
        return FAMILIES.get((source.variant or "").partition(":")[0])
    try:
        return (family_of(source, asked=asked) or default) if Path(source).exists() else None
    except WiringError:
        raise
    except UserError:
        return None  # A damaged checkpoint. The step says what is wrong with it.


def trait_of(source: Pending) -> str:
    return (source.variant or "").partition(":")[2]


def fallback(able: Sequence[Family]) -> Family:
    """The one of those `able` to do a job that gets a model which no family recognises."""
    return next((family for family in able if family.is_fallback), able[0])


def require(found: Family | None, able: Iterable[Family], job: str, parameter: str) -> None:
    """Refuse a model of the family `found`, unless it is one of those `able` to do `job`."""
    nouns = [f"{family.noun}s" for family in able]
    if found and f"{found.noun}s" not in nouns:
        message = f'"{parameter}" is a {found.noun}, and {job} is for {" and ".join(nouns)} only.'
        raise WiringError(message, parameter)
