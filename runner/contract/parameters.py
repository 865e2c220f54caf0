"""One typed declaration gives an op its JSON Schema, validation, cache key and reference docs."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, get_args

import msgspec

PositiveInt = Annotated[int, msgspec.Meta(ge=1)]
NonNegativeInt = Annotated[int, msgspec.Meta(ge=0)]
PositiveFloat = Annotated[float, msgspec.Meta(gt=0)]
NonNegativeFloat = Annotated[float, msgspec.Meta(ge=0)]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]

TAKES = "x-takes"
"""The key under which a path's JSON Schema says, in words, what it accepts."""
BORROWED = "x-borrowed"
"""Marks in the JSON Schema a parameter whose null leaves the default to its first declaration."""


class Params(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Base of an op's parameters and of settings nested in them.

    Subclasses pass `kw_only=True, frozen=True` and annotate each field with `param`, `source` or
    `location`. Where one field selects the others, use a union of tagged subclasses. A base that
    several ops share may name its section of the reference in the class variable `reference_title`.
    """


@dataclass(frozen=True)
class Kind:
    """The type of an output. Only a parameter that accepts it can be wired to it."""

    name: str
    unit: str = "file"
    """What a dry run counts when such an input changes: "3 clips new"."""
    unit_suffixes: frozenset[str] = frozenset()
    """Lower-case suffixes of the files that are units. Empty means every file."""
    version: int = 1
    """Raise it when the same files would be read differently. Unlike after `Op.version`, the steps
    that take this kind then keep their clips, tokens and snapshots."""


class Pending(str):
    """The text `${...}`. While a recipe is checked, it stands for another step's output."""

    kind: Kind
    variant: str | None
    """What that step's `Op.variant` said, such as the family of a checkpoint."""

    def __new__(cls, kind: Kind, variant: str | None) -> "Pending":
        pending = super().__new__(cls, "${...}")
        pending.kind, pending.variant = kind, variant
        return pending


@dataclass(frozen=True)
class Role:
    """What the runner does with a parameter besides passing it on."""

    is_input: bool = False
    is_path: bool = False
    kinds: tuple[Kind, ...] = ()
    hub: bool = False
    url: bool = False
    value_matters: bool = True
    is_relative: bool = False
    is_added: bool = False


def param(description: str, *, affects_result: bool = True, added: bool = False) -> msgspec.Meta:
    """A plain parameter. One that cannot change the result, such as `workers`, reruns nothing.

    Mark one as `added` if an earlier release lacked it and did what its default does. That default
    is then left out of a step's identity, so that the results of that release stay good.
    """
    return _meta(description, Role(value_matters=affects_result, is_added=added))


def source(
    description: str,
    *kinds: Kind,
    hub: bool = False,
    url: bool = False,
    path_matters: bool | Literal["relative"] = False,
) -> msgspec.Meta:
    """An input, typed `str`, `list[str]` or null: a step's output of one of `kinds`, or a path.

    The op receives an absolute path. Its content decides whether the step reruns, and its place
    too with `path_matters`. That is `"relative"` if outputs name it only by `Step.relative`.
    With `hub`, an `owner/name` that is no existing path is passed as is. So is a URL with `url`,
    and `Op.remote_versions` then says whether its content has changed.
    """
    role = Role(True, True, kinds, hub, url, bool(path_matters), path_matters == "relative")
    return _meta(description, role)


def location(description: str, *, affects_result: bool = True) -> msgspec.Meta:
    """A path, typed `str` or `str | None`, that is made absolute but is not hashed or required."""
    return _meta(description, Role(is_path=True, value_matters=affects_result))


def optional(declared: Any, *, added: bool = False) -> Any:
    """A parameter's annotated type that also takes null, with the same limits and description."""
    kind, *limits, meta = get_args(declared)
    if added:
        meta = _meta(meta.description, replace(meta.extra["role"], is_added=True))
    borrowed = msgspec.Meta(extra_json_schema={BORROWED: True})
    return Annotated[(Annotated[(kind, *limits)] if limits else kind) | None, borrowed, meta]


def _meta(description: str, role: Role) -> msgspec.Meta:
    forms = [*(f"a step's {kind.name}" for kind in role.kinds), "a path", *["a hub id"] * role.hub]
    forms += ["a URL"] * role.url
    hint = {TAKES: " or ".join(forms)} if role.is_path else None
    return msgspec.Meta(description=description, extra={"role": role}, extra_json_schema=hint)
