"""The key of whatever is kept for a clip: a converted file, tokens, a transcript, a training."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress

from voxrecipe.runner.api import Step, split_part


def clip_digests(sources: Sequence[str], step: Step) -> list[str | None]:
    """`Step.digests`, but another for a file that is not read as the mean of its first stream.

    A change in how some files are decoded then costs only what was made from those.
    """
    digests = step.digests(sources)
    files = [split_part(source)[0] for source in sources]
    keys = [f"read {digest[:24]}" if digest else "" for digest in digests]
    memo = step.memo(str)
    known = memo.find(keys) | {"": ""}
    new = [(key, file) for key, file in zip(keys, files, strict=True) if key not in known]
    if unopened := list(dict.fromkeys(file for _, file in new)):
        found = dict(zip(unopened, step.map("opening", _treatment, unopened), strict=True))
        memo.add(learnt := {key: how for key, file in new if (how := found[file]) is not None})
        known |= learnt
    return [
        hashlib.sha256(f"{digest} {how}".encode()).hexdigest()
        if (how := known.get(key))
        else digest
        for key, digest in zip(keys, digests, strict=True)
    ]


def _treatment(file: str) -> str | None:
    """Empty for an ordinary file. None if it cannot be opened, which may be its name's fault."""
    from voxrecipe.ops.corpus import plain_wav
    from voxrecipe.ops.corpus.audio_files import open_file
    from voxrecipe.ops.corpus.decoders import AudioError
    from voxrecipe.ops.corpus.mixing import out_of_phase

    if plain_wav.probe(file):
        return ""
    with suppress(AudioError), open_file(file) as decoder:
        opposed = out_of_phase(file) if decoder.channels > 1 else ()
        return "rearranged" * decoder.is_rearranged() + "".join(f" -{each}" for each in opposed)
    return None
