"""Ops over text files, quick enough to run hundreds of times and easy to check by eye."""

import json
import math
import shutil
import time
from pathlib import Path
from typing import Annotated, Literal

from voxrecipe.runner import api

TEXTS = api.Kind("texts", unit="clip", unit_suffixes=frozenset({".txt"}))
BOOK = api.Kind("book")


class UpperParams(api.Params, kw_only=True, frozen=True):
    input: Annotated[str, api.source("Text files.", TEXTS)]
    ending: Annotated[str, api.param("Appended to each text.")] = ""
    prefix: Annotated[str, api.param("Put before each file's name.")] = ""
    workers: Annotated[api.PositiveInt, api.param("Threads.", affects_result=False)] = 2
    delay: Annotated[float, api.param("Seconds for each text.", affects_result=False)] = 0.0


def upper(params, step):
    def work(source, destination):
        time.sleep(params.delay)
        text = Path(source).read_text()
        if text == "bad":
            raise api.ItemError("it is bad")
        if text == "fickle":
            Path(source).write_text("another")
        destination.write_text(text.upper() + params.ending)
        return len(text)

    names = [name for name in api.list_files(params.input) if name.endswith(".txt")]
    items = [api.Item(f"{params.input}/{name}", params.prefix + name) for name in names]
    results = step.map_items(
        items, work, returns=int, into="texts", settings=params.ending, workers=params.workers
    )
    done = {n: r for n, r in zip(names, results, strict=True) if isinstance(r, api.Done)}
    errors = [result.reason for result in results if isinstance(result, api.Failed)]
    manifest = {name: result.file for name, result in done.items()}
    (step.output("texts") / "manifest.json").write_text(json.dumps(manifest))
    reused = sum(result.reused for result in done.values())
    metrics = {"processed": len(done) - reused, "reused": reused, "failed": len(errors)}
    return api.Outcome(metrics, error="; ".join(errors) or None)


class Plain(api.Params, kw_only=True, frozen=True, tag="plain", tag_field="name"):
    pass


class Fancy(api.Params, kw_only=True, frozen=True, tag="fancy", tag_field="name"):
    border: Annotated[api.PositiveInt, api.param("Its width.")] = 1


class JoinParams(api.Params, kw_only=True, frozen=True):
    data: Annotated[str, api.source("What `upper` made.", TEXTS)]
    lr: Annotated[api.PositiveFloat, api.param("Has no effect but on the metric.")] = 0.001
    title: Annotated[str, api.param("The first line.")] = ""
    footer: Annotated[str, api.param("Unused.", added=True)] = "."
    style: Annotated[Literal["none"] | Plain | Fancy, api.param("Unused.")] = "none"
    base: Annotated[str | None, api.source("Another book.", BOOK, hub=True)] = None
    copy_to: Annotated[str | None, api.location("A file kept outside the output.")] = None
    meet: Annotated[str | None, api.location("Wait here for a second step.")] = None
    mood: Annotated[Literal["good", "cross", "buggy", "tired"], api.param("How it ends.")] = "good"


def read_texts(folder):
    manifest = json.loads((Path(folder) / "manifest.json").read_text())
    return {name: (Path(folder) / file).read_text() for name, file in manifest.items()}


def join(params, step):
    texts = read_texts(params.data)
    step.output("pages").mkdir()
    for number, text in enumerate(texts.values()):
        (step.output("pages") / f"{number}.txt").write_text(params.title + text)
    step.output("book").write_text(params.title + " ".join(texts.values()))
    step.show(api.Table(title="Pages", columns=["text"], rows=[[text] for text in texts.values()]))
    print("a library that chatters")
    if params.title:
        step.warn(f"titled {params.title}")
    if params.base and not Path(params.base).exists():
        step.record_revision(params.base, step.locked_revision(params.base) or "latest")
    if params.copy_to:
        Path(params.copy_to).write_text("copy")
        step.track([params.copy_to])
    if params.meet:
        _meet(Path(params.meet), step)
    if params.mood == "cross":
        (step.work / "draft").write_text("draft")
        step.retire(step.work / "draft")
        raise api.UserError("not today")
    if params.mood == "buggy":
        raise ZeroDivisionError("oops")
    return api.Outcome({"score": params.lr * 1000}, finished=params.mood != "tired")


def _meet(place, step):
    (place / step.id).touch()
    deadline = time.monotonic() + 60
    while len(list(place.iterdir())) < 2:
        if step.stop_requested:
            raise KeyboardInterrupt
        if time.monotonic() > deadline:
            raise api.UserError("nobody came")
        time.sleep(0.01)


def check_join(params):
    if params.title == "needs an extra":
        yield from api.missing_extra("no_such_module", "binding", "title")


UPPER = api.Op("Shout.", UpperParams, {"texts": api.Output(TEXTS, "texts", "Loud.")}, upper)
JOIN = api.Op(
    "Bind.",
    JoinParams,
    {"book": api.Output(BOOK, "book.txt", "All."), "pages": api.Output(BOOK, "pages", "Each.")},
    join,
    check=check_join,
    libraries=("msgspec", "not-installed"),
)


MODEL = api.Kind("model")


class FitParams(api.Params, kw_only=True, frozen=True):
    lr: Annotated[float, api.param("2 is best. 100 gives NaN, and more fails.")] = 1.0
    family: Annotated[str, api.param("The variant of the model.")] = "small"
    seed: Annotated[int | None, api.param("If null, 7.")] = None


def fit(params, step):
    loss = math.nan if params.lr == 100 else 1 + abs(params.lr - 2)
    curve = [(float(x), loss * (1 + 4 / x)) for x in range(1, 11)]
    step.show(api.Series(title="Loss", x_label="step", y_label="loss", lines={"loss": curve}))
    if params.family == "resumable":
        if (state := step.work / "state").exists():
            step.retire(state)
        state.write_text(f"{params.lr:g}".ljust(5000))
    if params.lr > 100:
        raise api.UserError("it diverged")
    step.output("model", "model/weights.txt").write_text(f"{params.lr:g}")
    metrics = {"loss": loss, "bytes": int(params.lr * 10), "steps": 10}
    return api.Outcome(metrics, chosen={"seed": 7})


class GradeParams(api.Params, kw_only=True, frozen=True):
    model: Annotated[str, api.source("What `fit` made.", MODEL, path_matters=True)]
    notes: Annotated[str | None, api.source("Any file.")] = None
    at_most: Annotated[float, api.param("A higher error fails the step.")] = 1000.0


def grade(params, step):
    error = 1 / float(Path(params.model).read_text())
    step.output("marks").write_text(str(error))
    missed = f"error {error:g} is above {params.at_most:g}" if error > params.at_most else None
    return api.Outcome({"error": error, "trials": 4321}, error=missed)


def refuse_huge(params):
    if getattr(params.model, "variant", None) == "huge":
        raise api.WiringError("a huge model cannot be graded.", "model")


FIT = api.Op(
    "Fit.",
    FitParams,
    {"model": api.Output(MODEL, "model", "Its rate.")},
    fit,
    variant=lambda params: params.family,
    headline=("loss", "step*"),
)
GRADE = api.Op(
    "Grade.",
    GradeParams,
    {"marks": api.Output(BOOK, "marks.txt", "Its error.")},
    grade,
    reads=lambda params: [params.model],
    variant=refuse_huge,
)


class IndexParams(api.Params, kw_only=True, frozen=True):
    data: Annotated[str, api.source("What `upper` made.", TEXTS)]


def index(params, step):
    """Its output names, by absolute path, files in its work folder."""
    kept = step.work / "cache" / "all.txt"
    kept.parent.mkdir(exist_ok=True)
    kept.write_text(" ".join(read_texts(params.data).values()))
    step.track([str(kept)])
    step.output("index").write_text(json.dumps([str(kept), params.data]))
    return api.Outcome(summary=f"kept in {kept}")


class LookupParams(api.Params, kw_only=True, frozen=True):
    index: Annotated[str, api.source("What `index` made.", BOOK)]
    ending: Annotated[str, api.param("Appended.")] = ""


def lookup(params, step):
    kept, data = json.loads(Path(params.index).read_text())
    assert read_texts(data)
    step.output("book").write_text(Path(kept).read_text() + params.ending)
    return api.Outcome()


INDEX = api.Op("Index.", IndexParams, {"index": api.Output(BOOK, "index.json", "Paths.")}, index)
LOOKUP = api.Op("Look up.", LookupParams, {"book": api.Output(BOOK, "book.txt", "All.")}, lookup)


class SpillParams(api.Params, kw_only=True, frozen=True):
    way: Annotated[str, api.param("How it writes a megabyte.")]
    source: Annotated[str, api.source("A file of that size.")]


def spill(params, step):
    target, data = step.output("big"), Path(params.source).read_bytes()
    if params.way == "pathlib":
        target.write_bytes(data)
    elif params.way == "copy":
        shutil.copyfile(params.source, target)
    elif params.way == "replacing":
        with api.replacing(target) as partial:
            partial.write_bytes(data)
    elif params.way == "numpy":
        import numpy

        numpy.frombuffer(data).tofile(target)
    else:
        try:
            target.write_bytes(data)
        except OSError:
            data = None
        if data is None:
            raise RuntimeError("unexpected pos 64 vs 0")
    return api.Outcome()


SPILL = api.Op("Spill.", SpillParams, {"big": api.Output(BOOK, "big.bin", "A copy.")}, spill)
