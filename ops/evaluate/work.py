"""Has the model's family score it, and holds the scores to their bounds."""

from pathlib import Path

from msgspec.structs import replace

from voxrecipe.ops import families, junit
from voxrecipe.ops.corpus import Corpus
from voxrecipe.ops.corpus.rejects import Rejects
from voxrecipe.ops.evaluate.params import EvaluateParams, require_fit
from voxrecipe.ops.evaluate.verdict import Bound, Verdict
from voxrecipe.ops.families import Family
from voxrecipe.ops.families.scoring import ScoringJob
from voxrecipe.runner.api import Console, Step, UserError


def evaluate(params: EvaluateParams, console: Console, step: Step | None) -> Verdict:
    family = _family(params, step)
    require_fit(params, family)
    for name in ("wer", "cer"):  # These can pass 1, so such a bound is not refused.
        if (limit := params.at_most.get(name, 0)) > 1:
            console.warn(f"{name} may reach {limit:.0%}. Rates are fractions: write 5% as 0.05")
    job = _job(params, console, step)
    if family.scorer:
        if job.corpus and step:
            step.show(job.corpus.reading.table())
        verdict = Verdict(family.scorer.score(job), [])
    else:
        from voxrecipe.ops.evaluate.listening import listen

        verdict = listen(family, params, job)

    own = [Bound.check(*bound, verdict.scores.metrics) for bound in params.bounds()]
    replaced = {(bound.metric, bound.kind) for bound in own}
    defaults = [bound for bound in verdict.bounds if (bound.metric, bound.kind) not in replaced]
    verdict = Verdict(verdict.scores, own + defaults, verdict.is_complete)
    if params.junit:
        junit.write(Path(params.junit), "evaluate", [(Path(params.model).name, verdict.cases)])
    return verdict


def _family(params: EvaluateParams, step: Step | None) -> Family:
    """A model that no family recognises goes to the likelier loader, which says what it takes."""
    speaks = bool(params.speech_settings())
    able = [each for each in families.installed() if (each.speaker if speaks else each.scorer)]
    return families.family_of(params.model, step) or families.fallback(able)


def _job(params: EvaluateParams, console: Console, step: Step | None) -> ScoringJob:
    def read(path: str, split: str | None, *, held_out: bool = False) -> Corpus:
        corpus = replace(params, split=split).read_corpus(path, held_out=held_out)
        console.say(corpus.reading.one_line())
        if failure := Rejects(corpus).judge(console, params.on_error, "voxrecipe audit"):
            raise UserError(failure)
        return corpus

    split = params.split or ("all" if params.trials else None)  # Trials name their own clips.
    corpus = read(params.data, split, held_out=True) if params.data else None
    return ScoringJob(
        model=params.model,
        corpus=corpus,
        trials=params.trials,
        target_prior=params.target_prior,
        encoding=params.encoding,
        on_error=params.on_error,
        console=console,
        step=step,
        cohort=read(params.cohort, None) if params.cohort else None,
        cohort_size=params.cohort_size,
    )
