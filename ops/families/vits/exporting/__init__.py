"""A voice as one ONNX file that Piper and sherpa-onnx both speak, with its side files."""

import onnx
from TTS.tts.models.vits import Vits

from voxrecipe.ops.families.vits import VoiceOptions, espeak
from voxrecipe.ops.families.vits import config as coqui
from voxrecipe.ops.families.vits.exporting import graph, lexicon
from voxrecipe.ops.families.vits.exporting.side_files import SideFiles
from voxrecipe.ops.families.vits.exporting.symbols import RESERVED, SymbolTable, symbol_table
from voxrecipe.ops.families.vits.phonemizer import PIPER
from voxrecipe.ops.families.vits.sources import find_voice
from voxrecipe.runner.api import Outcome, Step, Table, UserError, count


def export(options: VoiceOptions, step: Step) -> Outcome:
    voice = find_voice(options.checkpoint, step)
    model = voice.for_speaking(options.language)
    if voice.origin and voice.origin.warning:
        step.warn(voice.origin.warning)
    if lost := sorted(coqui.alphabet_of(model.tokenizer).intersection(RESERVED)):
        step.warn(f"Piper keeps {' '.join(lost)} for its own use, so the file will not speak that")
    if options.words and not model.tokenizer.phonemizer:
        raise UserError("words: this voice reads characters, so it has no lexicon to add them to.")
    table = symbol_table(model, voice.text_rules)
    files = SideFiles(
        name=options.name,
        dtype=options.dtype,
        voice=voice,
        config=model.config,
        table=table,
        espeak_voice=_espeak_voice(model),
    )

    traced = graph.trace(model, table, len(voice.speakers))
    if options.dtype != "f32":
        graph.narrow(traced.graph, options.dtype)
    onnx.helper.set_model_props(traced, files.sherpa_metadata())
    path = step.output("model", f"voice/{options.name}.onnx")
    path.write_bytes(traced.SerializeToString())
    texts = {
        f"{path.name}.json": files.piper_json(),
        "tokens.txt": files.tokens(),
        "MODEL_CARD": files.model_card(),
    }
    if files.espeak_voice and (words := _words(options, files.espeak_voice, step)):
        texts["lexicon.txt"] = lexicon.lexicon(words, files.espeak_voice, table.ids.keys(), step)
    for name, text in texts.items():
        path.with_name(name).write_text(text, "utf-8", newline="\n")

    step.show(_rewrites(table))
    size, speakers = path.stat().st_size, max(len(voice.speakers), 1)
    return Outcome(
        {"bytes": size, "speakers": speakers, "symbols": len(table.ids)},
        summary=f"{path.name}, {count(speakers, 'speaker')}, {options.dtype}, {size / 1e6:.1f} MB",
    )


def _words(options: VoiceOptions, espeak_voice: str, step: Step) -> list[str]:
    """Never the transcripts' words, since the recordings may be private."""
    words = espeak.common_words(espeak_voice, lexicon.COMMON_WORDS)
    words += lexicon.read_words(options.words) if options.words else []
    if not words:
        step.warn(
            f"there is no word list for {espeak_voice}, so no lexicon.txt is written. Piper needs "
            "none. For sherpa-onnx, set words to a long text in this language"
        )
    return words


def _rewrites(table: SymbolTable) -> Table:
    spelt = ((symbol, table.spellings[id]) for symbol, id in table.ids.items())
    return Table(
        title="Rewritten characters",
        caption="The graph rewrites these itself, so the app need not.",
        columns=["typed", "spoken as"],
        rows=[[repr(typed), repr(spoken)] for typed, spoken in spelt if spoken not in (typed, "")],
    )


def _espeak_voice(model: Vits) -> str | None:
    if (phonemizer := model.tokenizer.phonemizer) is None:
        return None
    if phonemizer.name() not in (PIPER, "espeak"):
        raise UserError(
            f"this voice reads the phonemes of {phonemizer.name()}, and Piper makes espeak's. "
            "Tune it with model.phonemizer: espeak first."
        )
    return espeak.voice_of(phonemizer.language)
