"""What a run of `tokenize` leaves behind: its manifest, its metrics and its list of bad clips."""

from collections.abc import Sequence

from voxrecipe.ops.corpus import Finding
from voxrecipe.ops.corpus.findings import listed
from voxrecipe.ops.speech_codecs.token_set import TokenClip, write_token_set
from voxrecipe.ops.tokenize.cache import Cache
from voxrecipe.ops.tokenize.filling import Filler
from voxrecipe.ops.tokenize.params import TokenizeParams
from voxrecipe.ops.tokenize.selection import Selection
from voxrecipe.ops.tokenize.shards import NOT_ENCODED
from voxrecipe.ops.tokenize.usage import usage_sections
from voxrecipe.runner.api import Outcome, Step, Table, count, replacing

_FINDINGS_FILE = "findings.txt"
_MOST_LISTED = 25
_MOST_IN_REPORT = 200


def conclude(
    params: TokenizeParams, selection: Selection, filler: Filler, cache: Cache, step: Step
) -> Outcome:
    clips = [
        TokenClip(
            id=clip.id,
            audio=path,
            tokens=cache.path(record.name),
            frames=record.frames,
            digest=record.values,
            text=clip.text,
            speaker=clip.speaker,
            reply_to=clip.reply_to,
            unverified=record.unverified,
        )
        for clip, path in selection.clips
        if (record := filler.records.get(path))
    ]
    write_token_set(step.output("tokens"), cache.origin.tokenizer, clips)
    step.track(clip.tokens for clip in clips)
    if clips:
        step.show(*usage_sections(clips, cache.origin.tokenizer))

    errors = [finding for finding in selection.findings if finding.severity == "error"]
    errors += (
        Finding(failure.check, "error", clip.id, clip.origin, failure.reason)
        for clip, path in selection.clips
        if (failure := filler.failures.get(path))
    )
    warnings = [finding for finding in selection.findings if finding.severity != "error"]
    _keep_findings(errors + warnings, step)
    if warnings:
        step.warn(_listing("warning", warnings, step))
    error = _listing("bad clip", errors, step) if errors else None
    if error and params.on_error == "skip" and (clips or params.shard):
        step.warn(error)
        error = None
    elif error and clips:
        error += "\nThe other clips are done. Mend these, or set on_error: skip."

    metrics = {
        "processed": len(filler.encoded),
        "reused": len(clips) - len(filler.encoded),
        "relinked": len(filler.relinked),
        "unverified": sum(clip.unverified for clip in clips),
        "failed": len(errors),
    }
    counts = ", ".join(f"{number:,} {name}" for name, number in metrics.items() if number)
    return Outcome(
        metrics=metrics | {"frames": sum(clip.frames for clip in clips)},
        summary=f"{counts or 'no clips'}; token files are in {cache.root}",
        error=error,
        finished=not any(failure.check == NOT_ENCODED for failure in filler.failures.values()),
    )


def _keep_findings(findings: Sequence[Finding], step: Step) -> None:
    with replacing(step.work / _FINDINGS_FILE) as partial:
        partial.write_text("".join(f"{finding}\n" for finding in findings), "utf-8")
    if findings:
        table = Table(
            title="Findings",
            caption=f"{len(findings):,} in all.",
            columns=["severity", "where", "what"],
            rows=[[f.severity, f.origin, f.message] for f in findings[:_MOST_IN_REPORT]],
        )
        step.show(table)


def _listing(noun: str, findings: Sequence[Finding], step: Step) -> str:
    lines = listed(findings, _MOST_LISTED, see=str(step.work / _FINDINGS_FILE))
    return "\n  ".join([f"{count(len(findings), noun)} in the corpus:", *lines])
