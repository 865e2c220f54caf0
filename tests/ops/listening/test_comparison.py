import pytest
from num2words import CONVERTER_CLASSES

from voxrecipe.ops.corpus.language import closest_language
from voxrecipe.ops.listening.comparison import comparable, compare


@pytest.mark.parametrize(
    ("language", "text", "heard"),
    [
        ("en", "Mister Grey's favourite colour.", "Mr. Gray's favorite color"),
        (
            "en-GB",
            "Doctor Lee won't travel 5 kilometres.",
            "Dr. Lee will not travel five kilometers",
        ),
        ("eng", "In one thousand four hundred and sixty-five (or so)", "in 1465, or so."),
        ("en", "Hmm.", "hmm"),
        ("zh", "今天 天气 很 好。", "今天天氣很好"),
        (None, "我們 用 GPU 學習", "我们用GPU学习"),
        ("ja", "コーヒー を 飲む", "ｺｰﾋｰを飲む。"),
        ("th", "วันนี้ อากาศ ดี", "วันนี้อากาศดี"),
        ("ar", "ذَهَبَ الوَلَدُ إِلَى المَدْرَسَـةِ", "ذهب الولد الى المدرسة"),
        ("fa", "می\u200cروم كتاب", "میروم کتاب"),
        ("he", "שָׁלוֹם", "שלום"),
        ("ru", "Ещё всё за\u0301мок", "еще все замок"),
        ("tr", "İSTANBUL'DA IŞIK", "istanbul'da ışık"),
        (None, "İstanbul", "istanbul"),
        ("de-DE", "dreiundzwanzig Grüße", "23 Grüsse"),
        ("uzb", "Бугун 5 та ғоя", "bugun beshta gʻoya"),
    ],
)
def test_two_spellings_of_one_sound_are_equal(language, text, heard):
    errors = compare(text, heard, language)
    assert (errors.wer, errors.cer) == (0, 0)
    assert errors.words


@pytest.mark.parametrize(
    ("language", "text", "heard", "expected"),
    [
        ("zh", "今天天气很好我们去公园玩", "今天天汽很好我们去公园玩", (1, 12, 1, 12)),
        ("en", "the cat (a tabby) sat", "the cat sat", (2, 5, 8, 19)),
        ("en", "the cat", "", (2, 2, 7, 7)),
        ("ru", "мой дом", "мои дом", (1, 2, 1, 7)),
        ("tr", "sık", "sik", (1, 1, 1, 3)),
        ("hi", "काम करो", "कम करो", (1, 2, 1, 7)),
        ("es", "año", "ano", (1, 1, 1, 3)),
    ],
)
def test_what_sounds_different_counts(language, text, heard, expected):
    assert compare(text, heard, language) == expected


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("It’s 21, 'well-known'!", "en_US", "it's twenty one well known"),
        ("Grüße,  Welt.", "de", "grüsse welt"),
        ("Hello_there", None, "hello there"),
    ],
)
def test_only_words_are_compared(text, language, expected):
    assert comparable(text, language) == expected


@pytest.mark.parametrize("language", sorted(CONVERTER_CLASSES))
def test_no_number_breaks_a_comparison(language):
    numbers = " ".join(map(str, [*range(22), *range(100, 10000, 379), 1000, 2000]))
    assert compare(numbers, numbers, language).wer == 0


ESPEAK = ["cmn", "cmn-latn-pinyin", "de", "es", "es-419", "nb", "pt", "pt-br", "yue"]
ESPEAK += ["en-gb", "en-gb-x-rp", "en-us", "en-us-nyc"]
WHISPER = ["de", "en", "es", "he", "jw", "nn", "no", "tl", "zh"]


@pytest.mark.parametrize(
    ("code", "in_espeak", "in_whisper"),
    [
        ("zh", "cmn", "zh"),
        ("cmn", "cmn", "zh"),
        ("zh_TW", "cmn", "zh"),
        ("de-DE", "de", "de"),
        ("deu", "de", "de"),
        ("es-MX", "es-419", "es"),
        ("es-ES", "es", "es"),
        ("no", "nb", "no"),
        ("nb_NO", "nb", "no"),
        ("en", "en-us", "en"),
        ("en-GB", "en-gb", "en"),
        ("EN-us-nyc", "en-us-nyc", "en"),
        ("pt", "pt", None),
        ("pt_BR", "pt-br", None),
        ("jv", None, "jw"),
        ("fil", None, "tl"),
        ("english", None, None),
        ("", None, None),
    ],
)
def test_one_code_finds_each_tool_s_own(code, in_espeak, in_whisper):
    assert (closest_language(code, ESPEAK), closest_language(code, WHISPER)) == (
        in_espeak,
        in_whisper,
    )


def test_the_same_codes_find_piper_s_voices():
    from voxrecipe.ops.families.vits import espeak

    expected = {"zh": "cmn", "de-DE": "de", "es-MX": "es-419", "no": "nb", "fr-CA": "fr-fr"}
    expected |= {"eng": "en-us", "en_AU": "en-gb", "uz-Cyrl": "uz"}
    assert {code: espeak.language_of(code) for code in expected} == expected
