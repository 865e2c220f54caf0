import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from voxrecipe.ops.corpus.text import TextRules, doubt_finder, normalise

UZ, EN = TextRules(language="uz"), TextRules(language="en")
APOSTROPHES = "\u0027\u2018\u2019\u02bb\u02bc\u0060\u00b4"
CYRILLIC = "абвгғдеёжзийкқлмнопрстуўфхҳцчшщъыьэюя"


@pytest.mark.parametrize("mark", APOSTROPHES)
def test_every_apostrophe_becomes_the_ascii_one(mark):
    assert normalise(f"O{mark}zbekiston g{mark}alaba ma{mark}no", UZ) == "O'zbekiston g'alaba ma'no"


@pytest.mark.parametrize(
    ("typed", "spoken"),
    [
        ("Ўзбекистон Республикаси", "O'zbekiston Respublikasi"),
        ("Ғалаба, қишлоқ, ҳаёт, чой", "G'alaba, qishloq, hayot, choy"),
        ("Ер, етти, поезд, эшик, келди", "Yer, yetti, poyezd, eshik, keldi"),
        ("цирк, милиция, концерт", "sirk, militsiya, konsert"),
        ("маъно, объект, мўъжиза, Исҳоқ, бульон", "ma'no, obyekt, mo'jiza, Is'hoq, bulyon"),
        ("ШАҲАР Шаҳар ТОШ Ш.", "SHAHAR Shahar TOSH Sh."),
        ("у\u0306н", "o'n"),
        ("0, 7, 10, 25", "nol, yetti, o'n, yigirma besh"),
        ("100, 140, 1000, 2024", "yuz, bir yuz qirq, ming, ikki ming yigirma to'rt"),
        ("1 500 000 so'm", "bir million besh yuz ming so'm"),
        ("1.000.000 va 12,000", "bir million va o'n ikki ming"),
        ("3,5 va 0.05", "uch butun besh va nol butun nol besh"),
        ("50%, 5 % va 10%ga", "ellik foiz, besh foiz va o'n foizga"),
        ("5-sinf, 2-chi, 20-uy", "beshinchi sinf, ikkinchi, yigirmanchi uy"),
        ("2020 йил 8 март", "ikki ming yigirmanchi yil sakkizinchi mart"),
        ("2 marta, 3 yil, 5-6 kun", "ikki marta, uch yil, besh-olti kun"),
        ("1ta, 5 ta, 7-ta, 10dan, 4km", "bitta, beshta, yettita, o'ndan, to'rt km"),
        ("-5°C, 09:30, 007", "minus besh daraja, to'qqiz o'ttiz, nol nol yetti"),
        (
            "+998 90 123 45 67",
            "plyus to'qqiz yuz to'qson sakkiz to'qson bir yuz yigirma uch qirq besh oltmish yetti",
        ),
        ("01.09.2024", "birinchi sentabr ikki ming yigirma to'rtinchi yil"),
        ("8.10.2000-yilda, 3:1", "sakkizinchi oktabr ikki minginchi yilda, uch bir"),
        ("— «Vatan» — ona…", "Vatan, ona..."),
    ],
)
def test_uzbek(typed, spoken):
    assert normalise(typed, UZ) == spoken


@pytest.mark.parametrize(
    ("typed", "spoken"),
    [
        ("42 of 1,234", "forty-two of one thousand two hundred and thirty-four"),
        ("In 1984, the 21st", "In nineteen eighty-four, the twenty-first"),
        ("3.14% & $5.50.", "three point one four percent and five dollars fifty cents."),
        ("$1 or $2 million", "one dollar or two million dollars"),
        (
            "$5M, £1.5bn, €20k",
            "five million dollars, one point five billion pounds, twenty thousand euros",
        ),
        ("£13.60, £1, €1, £1.00", "thirteen pounds sixty, one pound, one euro, one pound"),
        (
            "$0.50, £0.01, $1.01, $1,500",
            "fifty cents, one penny, one dollar one cent, one thousand five hundred dollars",
        ),
        ("In March 20% of $5 bn", "In March twenty percent of five billion dollars"),
        ("2/3, 3/4 or 1/2", "two thirds, three quarters or one half"),
        (".5 or .25%", "point five or point two five percent"),
        ("March 5, 1999, at 20°", "March fifth, nineteen ninety-nine, at twenty degrees"),
        ("the 1990s, at 9:05", "the nineteen nineties, at nine oh five"),
        ("It’s “mp3”", 'It\'s "mp three"'),
    ],
)
def test_english(typed, spoken):
    assert normalise(typed, EN) == spoken


@pytest.mark.parametrize(
    ("rules", "text"),
    [
        (EN, "In 1984, the 21st of 1,234 (or 42) won $5M, £13.60 and £1; that's 2/3, .5 or 3.14%."),
        (EN, 'A 5-year-old said "7" at 9:05—in the mid-1990s, on March 5, of mp3 & AT&T at -5°.'),
        (EN, "I mix a vivid *civil* _six_, and a V-neck, for £1m or $5 bn."),
        (UZ, "1 500 000 so'm, 15000, 3,5 va 10%ga, 5-sinf, 7ta, 5-6 kun, 09:30 da, «$20», -5°C."),
        (UZ, "2020 йил 8 март, 2024-yilda 3 g'isht"),
        (TextRules(language="de"), "Grüße, l´été!"),
        (
            TextRules(language="en", replace={"24/7": "all day"}, replace_last={"/": " "}),
            "24/7 and/or",
        ),
        (TextRules(language="uz", words={"km": "kilometr"}), "5km, 2 km"),
    ],
)
def test_the_rules_are_sure_of_the_usual_forms(rules, text):
    assert doubt_finder(rules)(text) == []


UNSURE = {
    "en": "24/7|1/2|on 3/4|1 2/3|3:1|14:00|5:00 pm|10-20|10 - 20|555 0199|007|90210|1.2.3"
    "|12/25/2020|#5|No. 5|5 March|Jan. 5|a $5|5 km|5kg|5M|¥500|½|x²|2+2|A380"
    "|VIII|V|room 101|1066|and/or|me@home|$|20°C",
    "uz": "+998 90 123 45 67|90 123 45 67|901234567|123-45-67|01.09.2024|3:1|2/3|1,500|№5|007|XX"
    "|5 mln|4km|1990-1995|2024-y.|£5",
    "de": "1990|5 %|٣",
}


@pytest.mark.parametrize(
    ("language", "form"), [(code, form) for code in UNSURE for form in UNSURE[code].split("|")]
)
def test_what_may_be_read_in_several_ways_is_doubted(language, form):
    doubts = doubt_finder(TextRules(language=language))(f"Well {form} then")
    assert doubts and doubts[0] in form


def test_a_language_without_rules_is_only_composed_and_trimmed():
    assert normalise(" bla\u030a\u00ad  7 ", TextRules(language="no")) == "blå 7"
    assert normalise("7", TextRules(language="UZ-Cyrl")) == "yetti"


def test_a_user_extends_the_rules():
    rules = TextRules(
        language="uz",
        replace={"%": " protsent"},
        words={"км": "kilometr", "g": "gramm", "h.k.": "hokazo"},
        replace_last={"-": " "},
    )
    assert normalise("5km, 2 км, 1-g'isht, 3 g, 4%, tez-tez h.k.", rules) == (
        "besh kilometr, ikki kilometr, birinchi g'isht, uch gramm, to'rt protsent, tez tez hokazo"
    )


PIECES = [
    *'0123456789 .,:;/!?-–—…%$€£&°№«»"(+aoOgsSte\u0301\u0306\u00a0\u200b',
    *APOSTROPHES,
    *CYRILLIC,
    *CYRILLIC.upper(),
    *("000", " 1990", "ta", "chi", "th", " yil", " - "),
]
texts = st.text() | st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(texts, st.sampled_from([UZ, EN, None]))
def test_normalising_twice_changes_nothing(text, rules):
    once = normalise(text, rules)
    assert normalise(once, rules) == once
    assert rules is None or not re.search("[0-9%]", once)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.text(CYRILLIC + CYRILLIC.upper() + APOSTROPHES + "0123456789 %«»—…"))
def test_uzbek_ends_in_the_alphabet_that_voices_are_trained_on(text):
    assert re.fullmatch("[a-zA-Z',. -]*", normalise(text, UZ))


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(0, 10**12 - 1))
def test_an_uzbek_number_reads_back_as_itself(number):
    small = ["nol", "bir", "ikki", "uch", "to'rt", "besh", "olti", "yetti", "sakkiz", "to'qqiz"]
    tens = ["o'n", "yigirma", "o'ttiz", "qirq", "ellik", "oltmish", "yetmish", "sakson", "to'qson"]
    values = dict(zip(small + tens, [*range(10), *range(10, 100, 10)], strict=True))
    total = group = 0
    for word in normalise(str(number), UZ).split():
        if word in values:
            group += values[word]
        elif word == "yuz":
            group = (group or 1) * 100
        else:
            total += (group or 1) * {"ming": 10**3, "million": 10**6, "milliard": 10**9}[word]
            group = 0
    assert total + group == number


@pytest.mark.parametrize("rules", [UZ, EN])
def test_an_absurdly_long_number_is_read_digit_by_digit(rules):
    assert len(normalise("7" * 5000, rules).split()) == 5000


@pytest.mark.timeout(60)  # For a pattern whose time grows with the square of the length.
@pytest.mark.parametrize(("language", "zero"), [("en", "zero"), ("uz", "nol")])
def test_an_endless_grouped_number_is_read(language, zero):
    text, rules = "1" + ",000" * 100_000 + "x", TextRules(language=language)
    assert normalise(text, rules).count(zero) == 300_000
    assert doubt_finder(rules)(text)
