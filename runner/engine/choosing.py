"""Rank the candidates of a `choose` step by the metrics that the other steps reported."""

import math
from collections.abc import Iterator, Mapping

from voxrecipe.runner.contract.console import printable
from voxrecipe.runner.contract.errors import UserError
from voxrecipe.runner.contract.op import Metric
from voxrecipe.runner.contract.wording import change, changes, did_you_mean, first_few, show_value
from voxrecipe.runner.engine.staleness import FIRST_RUN
from voxrecipe.runner.recipe.choice import Choice, Criterion, Rule
from voxrecipe.runner.store.identity import Fingerprint
from voxrecipe.runner.store.records import Ranking, Standing, StepRecord, StepResult

Results = Mapping[str, StepResult]


def rank(choice: Choice, results: Results) -> Ranking:
    for criterion in choice.criteria.values():
        _require_metric(criterion, results)
    rule = choice.rule
    decider, sign = next(iter(choice.criteria)), -1 if rule.lowest is None else 1

    def position(standing: Standing) -> tuple[bool, float]:
        value = standing.values[decider]
        return standing.excluded is not None, math.inf if value is None else sign * value

    # The sort is stable, so a tie goes to the earlier entry of the matrix, whatever --jobs is.
    standings = sorted(
        (_standing(each, choice, results) for each in choice.candidates), key=position
    )
    return Ranking(
        among=rule.among,
        rule=_in_words(rule),
        winner=None if standings[0].excluded else standings[0].id,
        standings=standings,
        unfinished=[each for each in choice.needs if not results[each].succeeded],
    )


def _require_metric(criterion: Criterion, results: Results) -> None:
    finished = [results[each] for each in criterion.sources.values() if results[each].succeeded]
    known = {name for result in finished for name in result.metrics}
    if finished and criterion.metric not in known:
        place = criterion.place
        raise UserError(
            f'{place.source}:{place.line}:{place.column}: "{finished[0].instance_of}" has no '
            f'metric "{criterion.metric}".{did_you_mean(criterion.metric, known)}'
        )


def _standing(candidate: str, choice: Choice, results: Results) -> Standing:
    sources = {name: results[each.sources[candidate]] for name, each in choice.criteria.items()}
    values = {
        name: _number(sources[name].metrics.get(each.metric))
        for name, each in choice.criteria.items()
    }
    faults = [
        f"{step.id} {'failed' if step.status == 'failed' else 'was skipped'}"
        for step in (results[candidate], *sources.values())
        if not step.succeeded
    ]
    faults += [f"{name} is not a number" for name, value in values.items() if value is None]
    excluded = faults[0] if faults else "; ".join(_missed(choice.rule, values))
    return Standing(candidate, values, excluded or None, judged=not faults)


def _number(value: Metric) -> int | float | None:
    """JSON stores NaN and infinity as null, and a cached step must rank as it did when it ran."""
    if isinstance(value, bool):
        return int(value)
    return value if isinstance(value, int | float) and math.isfinite(value) else None


def _missed(rule: Rule, values: Mapping[str, float | None]) -> Iterator[str]:
    for name, value in values.items():
        assert value is not None
        if value > rule.at_most.get(name, math.inf):
            yield f"{name} {_beside(value, rule.at_most[name], 'is above')}"
        elif value < rule.at_least.get(name, -math.inf):
            yield f"{name} {_beside(value, rule.at_least[name], 'is below')}"


def _shown(value: float) -> str:
    return f"{value:,.0f}" if value == int(value) else f"{value:.6g}"


def _beside(value: float, bound: float, relation: str) -> str:
    show = repr if _shown(value) == _shown(bound) else _shown
    return f"{show(value)} {relation} {show(bound)}"


def _in_words(rule: Rule) -> str:
    order = f"highest {rule.highest}" if rule.lowest is None else f"lowest {rule.lowest}"
    bounds = [f"{name} at most {_shown(bound)}" for name, bound in rule.at_most.items()]
    bounds += [f"{name} at least {_shown(bound)}" for name, bound in rule.at_least.items()]
    return f"{order} with {' and '.join(bounds)}" if bounds else order


def record_of(
    ranking: Ranking, fingerprint: Fingerprint, results: Results, records: Mapping[str, StepRecord]
) -> StepRecord:
    """Raises UserError if there is no winner."""
    if ranking.winner is None:
        lines = first_few([f"{each.id}: {each.excluded}" for each in ranking.standings])
        heading = f'no instance of "{ranking.among}" qualifies:'
        missed_bound = any(each.judged for each in ranking.standings)
        advice = "\nLoosen the bounds, or add values to the matrix." if missed_bound else ""
        raise UserError("\n  ".join([heading, *lines]) + advice)

    matrix, values = results[ranking.winner].matrix, ranking.standings[0].values
    setting = ", ".join(f"{axis} {show_value(value)}" for axis, value in matrix.items())
    qualified = sum(each.excluded is None for each in ranking.standings)
    tally = f"{qualified} of {len(ranking.standings)} qualified"
    return StepRecord(
        fingerprint=fingerprint,
        outputs=dict(records[ranking.winner].outputs),
        tracked=None,
        finished=True,
        metrics={"winner": ranking.winner, **matrix, **values} | matrix,
        summary=printable(f"{setting}: {ranking.rule} ({tally})"),
        warnings=list(_warnings(ranking)),
        reasons=[],
        seconds=0.0,
        libraries={},
        revisions={},
        ranking=ranking,
    )


def _warnings(ranking: Ranking) -> Iterator[str]:
    """Missing a bound is what bounds are for. One that could not be judged might have won."""
    unjudged = [f"{each.id} ({each.excluded})" for each in ranking.standings if not each.judged]
    if unjudged:
        yield f"chose without {', '.join(first_few(unjudged))}"


def reasons_to_choose(old: StepRecord | None, new: StepRecord) -> list[str]:
    """Empty if the last choice stands."""
    if old is None:
        return [FIRST_RUN]
    if old.ranking is None or new.ranking is None:
        return [change("op", old.fingerprint.op, new.fingerprint.op)]
    reasons = list(changes(old.fingerprint.params, new.fingerprint.params))
    if old.ranking.winner != new.ranking.winner:
        return [*reasons, change("winner", old.ranking.winner, new.ranking.winner)]
    if old.outputs != new.outputs:
        return [*reasons, f'the outputs of "{new.ranking.winner}" changed']
    return reasons or ["the candidates' results changed"] * (old.ranking != new.ranking)
