import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.ops.families.token_lm.support import SPEECH, text_tokenizer, token_clip
from voxrecipe.ops.families.token_lm.sequences import IGNORED, SequenceLayout, Vocabulary
from voxrecipe.ops.speech_codecs.token_set import TokenClip
from voxrecipe.runner.api import UserError


def spell(layout, example):
    """The sequence's tokens, and those that carry a loss."""
    tokenizer = text_tokenizer()
    ids, labels = Vocabulary(tokenizer, layout).sequence(example)
    assert len(ids) <= example.length
    names = [name.strip("<|>") for name in tokenizer.convert_ids_to_tokens(ids)]
    learned = [name for name, label in zip(names, labels, strict=True) if label != IGNORED]
    return " ".join(names).replace("speech_", ""), " ".join(learned).replace("speech_", "")


def test_a_dialogue_goes_frame_by_frame_with_the_loss_on_the_reply(tmp_path):
    layout = SequenceLayout(SPEECH, codebooks=2, max_length=99, bos=0)
    question = token_clip(tmp_path, "q", [[1], [2]])
    reply = token_clip(tmp_path, "r", [[3, 4], [5, 6]])
    assert spell(layout, layout.fit(reply, question)) == (
        "s user_speech 1 18 end start 3 21 4 22 end",
        "3 21 4 22 end",
    )


def test_a_cut_keeps_the_questions_end_and_teaches_no_false_stop(tmp_path):
    layout = SequenceLayout(SPEECH, codebooks=1, max_length=8, bos=None)
    question = token_clip(tmp_path, "q", [[1, 2, 3, 4], [0, 0, 0, 0]])
    reply = token_clip(tmp_path, "r", [[5, 6, 7, 8], [0, 0, 0, 0]])
    example = layout.fit(reply, question)
    assert spell(layout, example) == ("user_speech 3 4 end start 5 6", "5 6")
    assert example.cut == 4


@settings(derandomize=True, max_examples=200)
@given(
    st.integers(1, 8), st.integers(21, 90), st.integers(1, 40), st.integers(0, 40), st.booleans()
)
def test_an_example_fits_keeps_some_speech_and_is_cut_only_if_it_must(
    codebooks, max_length, frames, prompt, is_spoken
):
    def clip(frames):
        return TokenClip(id="", audio="", tokens="", frames=frames, digest="")

    layout = SequenceLayout(SPEECH, codebooks, max_length, bos=0)
    if is_spoken and prompt:
        example = layout.fit(clip(frames), clip(prompt))
        whole = 5 + (frames + prompt) * codebooks
    else:
        example = layout.fit(clip(frames), text=(1,) * prompt)
        whole = 3 + frames * codebooks + prompt
    assert example.frames >= 1
    assert example.length <= max_length
    assert bool(example.cut) == (whole > max_length)


def test_a_token_file_that_changed_after_the_manifest_is_refused(tmp_path):
    layout = SequenceLayout(SPEECH, codebooks=2, max_length=99, bos=None)
    clip = token_clip(tmp_path, "a", [[1], [2]])
    torch.save(torch.tensor([[3], [4]]), clip.tokens)
    with pytest.raises(UserError, match="has changed since tokenize ran"):
        spell(layout, layout.fit(clip))
