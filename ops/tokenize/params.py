"""The parameters of `tokenize`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from voxrecipe.ops.corpus import CorpusParams, OnError
from voxrecipe.ops.kinds import DATASET
from voxrecipe.ops.speech_codecs.description import DEFAULT_TOKENIZER, TokenizerInfo, describe
from voxrecipe.runner.api import (
    PositiveFloat,
    PositiveInt,
    Problem,
    UserError,
    location,
    param,
    source,
)


class TokenizeParams(CorpusParams, kw_only=True, frozen=True):
    # Token files are named after their audio's path, so a moved corpus needs new ones.
    data: Annotated[
        str, source("A dataset, or a corpus in any layout.", DATASET, path_matters="relative")
    ]
    pairs_file: Annotated[
        str | None, source("InstructS2S pairs, if not the corpus's own `pairs.txt`.")
    ] = None
    tokenizer: Annotated[str, source("Mimi, EnCodec, DAC, Qwen3-TTS or EMOVA.", hub=True)] = (
        DEFAULT_TOKENIZER
    )
    revision: Annotated[str | None, param("The hub model's branch, tag or commit.")] = None
    num_codebooks: Annotated[
        PositiveInt | None,
        param("Codebooks to keep. If null, all, but for EnCodec those of its lowest bandwidth."),
    ] = None
    output_root: Annotated[
        str | None,
        location("Where the `.pt` files go. Jobs may share it. If null, the step's own folder."),
    ] = None
    overwrite: Annotated[
        bool, param("Encode every clip again, replacing its token file, whoever wrote that.")
    ] = False
    on_error: OnError = "fail"
    shard: Annotated[
        Annotated[str, Meta(pattern=r"^\d{1,6}/[1-9]\d{0,5}$")] | None,
        param("`i/n` encodes one of n parts. Count i from 0 or from 1."),
    ] = None
    device: Annotated[
        str,
        Meta(pattern=r"^(auto|cpu|cuda(:\d+)?)$"),
        param(
            "`cpu`, `cuda` for every GPU, or one such as `cuda:1`. `auto` takes GPUs if it can.",
            affects_result=False,
        ),
    ] = "auto"
    workers: Annotated[
        PositiveInt | None,
        param(
            "Clips encoded at once. If null, one for each GPU or core (four cores, for EMOVA).",
            affects_result=False,
        ),
    ] = None
    trust_remote_code: Annotated[
        bool, param("Allow the code that comes with the model to run. EMOVA needs it.")
    ] = False
    python: Annotated[
        str | None,
        location("The interpreter of the environment that has EMOVA.", affects_result=False),
    ] = None
    timeout: Annotated[
        PositiveFloat,
        Meta(le=86400),
        param("Seconds that an EMOVA worker may spend on a clip.", affects_result=False),
    ] = 300.0

    def named_files(self) -> list[str]:
        return self.files_named_by(self.data, self.pairs_file)

    def shard_numbers(self) -> tuple[int, int]:
        """The i and n of `shard`. Shard n is shard 0, so a job array may count from 0 or 1."""
        index, shards = map(int, (self.shard or "0/1").split("/"))
        return index, shards

    def problems(self) -> Iterator[Problem]:
        yield from self.corpus_problems()
        index, shards = self.shard_numbers()
        if index > shards:
            yield Problem(f"there is no part {index} of {shards}", "shard")
        if self.output_root and os.path.isfile(self.output_root):
            yield Problem(f"{self.output_root} is a file, not a folder", "output_root")
        if self.python and not (os.path.isfile(self.python) and os.access(self.python, os.X_OK)):
            message = f"{self.python} is not a program. Give a path such as emova-env/bin/python"
            yield Problem(message, "python")
        if os.path.exists(self.tokenizer):
            if self.revision:
                yield Problem("applies only to a hub model, and tokenizer is a folder", "revision")
            try:
                info = describe(self.tokenizer, Path(self.tokenizer), self.num_codebooks)
            except UserError as error:
                yield Problem(str(error), "tokenizer")
            else:
                yield from self.problems_with(info)

    def problems_with(self, info: TokenizerInfo) -> Iterator[Problem]:
        if not info.has_remote_code:
            return
        if info.assumed:
            message = f"has a config.json without {', '.join(info.assumed)}. Add them to that file"
            yield Problem(f"{info.name} {message}", "tokenizer")
        if not self.trust_remote_code:
            message = "runs Python code of its own. If you trust it, set trust_remote_code: true"
            yield Problem(f"{info.name} {message}", "tokenizer")
        if not self.python:
            message = 'needs an environment of its own. Set "python" to its interpreter'
            yield Problem(f"{info.name} {message}", "tokenizer")
