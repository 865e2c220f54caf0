"""Apply text rules to a corpus."""

from msgspec.structs import asdict, replace

from voxrecipe.ops.corpus import Corpus, Finding
from voxrecipe.ops.corpus.language import base_code, known_languages
from voxrecipe.ops.corpus.text import TextEdits, TextRules, doubt_finder, has_words, normaliser
from voxrecipe.runner.api import Console


def normalised(
    corpus: Corpus, language: str | None, edits: TextEdits | None, console: Console
) -> Corpus:
    """Without `language` or `edits`, the corpus keeps its text and its stored rules."""
    if language is None and edits is None:
        return corpus
    if language is not None and base_code(language) not in known_languages():
        console.warn(
            f'no built-in text rules for the language "{language}" (only for '
            f"{' and '.join(known_languages())}), so clips with digits or symbols are left out."
        )
    rules = _joined(corpus.text_rules or TextRules(), language, edits or TextEdits())
    # Only the new edits: the earlier ones are in the text, and applying them twice could differ.
    new = _joined(TextRules(), rules.language, edits or TextEdits())
    normalise, find_doubts = normaliser(new), doubt_finder(new)
    clips, findings = [], list(corpus.findings)
    for clip in corpus.clips:
        if clip.text is None:
            clips.append(clip)
        elif rules.language and (doubts := find_doubts(clip.text)):
            message = (
                f'left out, as no rule is sure how "{doubts[0][:40]}" was said. '
                "Write it in words, in the transcript or in text_rules"
            )
            findings.append(Finding.of("unsure-text", clip.id, clip.origin, message))
        elif has_words(text := normalise(clip.text)):
            clips.append(replace(clip, text=text, original_text=clip.original_text or clip.text))
        else:
            message = "the text rules leave no words of the transcript"
            findings.append(Finding.of("empty-text", clip.id, clip.origin, message))
    return replace(corpus, clips=clips, findings=findings, text_rules=rules)


def _joined(earlier: TextRules, language: str | None, edits: TextEdits) -> TextRules:
    tables = {name: table | getattr(earlier, name) for name, table in asdict(edits).items()}
    return TextRules(language=language or earlier.language, **tables)
