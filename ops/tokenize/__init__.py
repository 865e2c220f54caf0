"""The op `tokenize`."""

from voxrecipe.ops.kinds import TOKENS
from voxrecipe.ops.tokenize.params import TokenizeParams
from voxrecipe.runner.api import Highlight, Op, Outcome, Output, Step


def _run(params: TokenizeParams, step: Step) -> Outcome:
    from voxrecipe.ops.tokenize.work import tokenize

    return tokenize(params, step)


OP = Op(
    summary="Encode a corpus into speech tokens, in a cache that other training code can read.",
    params=TokenizeParams,
    outputs={"tokens": Output(TOKENS, "tokens", "A manifest of each clip's token file.")},
    run=_run,
    check=TokenizeParams.problems,
    reads=TokenizeParams.named_files,
    headline=("failed", "frames", "unverified"),
    highlights=lambda params, metrics: (
        Highlight("processed", "clips encoded", ","),
        Highlight("reused", "clips reused", ","),
        Highlight("frames", form=","),
        Highlight("failed", "bad clips", ","),
    ),
    libraries=("soundfile", "soxr", "torch", "transformers"),
)
