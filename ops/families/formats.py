"""What `export` and `verify` ask of a format, and how its own parameters become theirs."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec

from voxrecipe.cpp_check import FileReport
from voxrecipe.runner.api import Outcome, Params, Problem, Step, WiringError


class Options(Params, kw_only=True, frozen=True):
    def problems(self) -> Iterable[Problem]:
        """The format's rules that the schema cannot state."""
        return ()


class ExportOptions(Options, kw_only=True, frozen=True):
    """What every format is given. A field that a subclass adds is a parameter of `export`."""

    checkpoint: str
    dtype: str
    name: str


class VerifyOptions(Options, kw_only=True, frozen=True):
    """What every format is given. A field that a subclass adds is a parameter of `verify`."""

    checkpoint: str | None
    max_error: float | None
    strict: bool
    models: tuple[str, ...] = ()
    """The files of this format that were given together."""


@dataclass(frozen=True, kw_only=True)
class Format:
    """A kind of file that a family exports to."""

    export: Callable[[Any, Step], Outcome]
    """Given its `export_options`, writes the step's output `model`."""
    dtypes: tuple[str, ...]
    """The first is the default."""
    verifier: Callable[[Any, Step | None], Callable[[str], FileReport]]
    """Given its `verify_options`, loads what to compare with. Returns what checks a file."""
    result: str
    """The last stage that a check compares, for the metric `RESULT_error`."""
    command: Callable[[Path], str | None] = lambda file: None
    """A shell command that tries such a file in its runtime. None if the file is another's."""
    takes_any_checkpoint: bool = False
    """Whether it verifies other families' models too."""
    export_options: type[ExportOptions] = ExportOptions
    verify_options: type[VerifyOptions] = VerifyOptions
    export_problems: Callable[[], Iterable[Problem]] = tuple
    verify_problems: Callable[[], Iterable[Problem]] = tuple
    """What this installation lacks to write such a file, and to verify one."""


OptionsT = TypeVar("OptionsT", bound=Options)


def with_fields_of(own: type[Params], formats: Iterable[type[Options]]) -> Any:
    """An op's parameters: its `own`, and those that the formats add.

    Each needs a plain default. Of formats that share a name, the first gives the default and the
    description, and each may add choices.
    """
    added: dict[str, tuple[str, Any, Any]] = {}
    for options in formats:
        for field in msgspec.structs.fields(options):
            if field.name in (*own.__struct_fields__, "models"):
                continue
            _, kind, default = added.get(field.name, (field.name, field.type, field.default))
            if _choices(kind):
                choices = Literal[(*_choices(kind), *_choices(field.type))]  # type: ignore[valid-type]
                kind = Annotated[(choices, *get_args(kind)[1:])]
            added[field.name] = field.name, kind, default
    fields = [added[name] for name in sorted(added)]
    name = own.__name__.lstrip("_")
    return msgspec.defstruct(name, fields, bases=(own,), kw_only=True, frozen=True)


def options_from(
    params: Params, options: type[OptionsT], subject: str, decided: Mapping[str, object]
) -> OptionsT:
    """One format's `options`, out of the op's parameters. `decided` holds the op's own."""
    fields = {field.name: field for field in msgspec.structs.fields(options)}
    values = {name: value for name, value in decided.items() if name in fields}
    for field in msgspec.structs.fields(params):
        name, value = field.name, getattr(params, field.name)
        if name in decided or value == field.default:
            continue
        if name not in fields:
            raise WiringError(f"{name} does not apply to {subject}.", name)
        if (choices := _choices(fields[name].type)) and value not in choices:
            raise WiringError(f"{subject} takes {name} {' or '.join(choices)}.", name)
        values[name] = value
    return options(**values)


def _choices(declared: Any) -> tuple[str, ...]:
    """The values of an annotated `Literal`. Any other type has none."""
    kind = get_args(declared)[0] if get_origin(declared) is Annotated else None
    return get_args(kind) if get_origin(kind) is Literal else ()
