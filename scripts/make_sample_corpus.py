"""Make the synthetic sample corpora in recipes/. Needs espeak-ng on the PATH."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from voxrecipe.ops.corpus import audio
from voxrecipe.ops.corpus.text import TextRules, normalise

CORPUS = Path(__file__).resolve().parents[1] / "recipes" / "speakers"
SAMPLE_RATE = 16000
GAIN = 0.7

# Each speaker's espeak-ng voice, pitch and sentences.
SPEAKERS = {
    "en-gb-female": (
        "en-gb+f4",
        60,
        [
            "The kettle is nearly boiling.",
            "Could you shut the garden gate?",
            "Our train leaves from platform 6.",
            "She keeps bees behind the shed.",
            "It rained until late evening.",
            "Bring a warm coat with you.",
        ],
    ),
    "en-gb-male": (
        "en-gb-scotland+m1",
        25,
        [
            "The ferry waits for the tide.",
            "I left my keys on the bench.",
            "Fog covered the whole valley.",
            "Who painted the old bridge?",
            "We walked 9 miles before noon.",
            "The bakery opens at dawn.",
        ],
    ),
    "en-us-female": (
        "en-us+f2",
        80,
        [
            "Turn left after the library.",
            "These peaches are not ripe yet.",
            "My brother fixes old radios.",
            "Is the museum open today?",
            "The battery is down to 5%.",
            "Snow fell on the quiet street.",
        ],
    ),
    "en-us-male": (
        "en-us+m3",
        45,
        [
            "Please say that again slowly.",
            "A yellow bus stopped outside.",
            "He measured the room twice.",
            "Where did you park the truck?",
            "The soup needs a little salt.",
            "That was a very good game!",
        ],
    ),
    # Typed as people type, to give the text rules something to do.
    "uz-female": (
        "uz+f3",
        70,
        [
            "Bogʻda oʻrik gulladi.",
            "Бугун ҳаво жуда илиқ.",
            "Savatda 7 ta olma bor.",
            "Men 3-qavatda turaman.",
            "Qo‘shiq juda chiroyli ekan.",
            "Narxlar 10% tushdi.",
        ],
    ),
    # One language in a plain alphabet, and enough clips to train a tiny voice.
    "uz-male": (
        "uz+m2",
        35,
        [
            "Salom, yaxshimisiz?",
            "Choy tayyor bo'ldi.",
            "Bolalar maktabga ketdi.",
            "Tog'da qor yog'di.",
            "Men kitob o'qiyapman.",
            "Bozor qayerda?",
            "Non juda issiq ekan.",
            "Daryo suvi sovuq.",
            "Ertaga safarga chiqamiz.",
            "Eshikni yopib qo'ying.",
            "Uzum kuzda pishadi.",
            "Rahmat, sog' bo'ling!",
            "Poyezd vaqtida keldi.",
            "Bu so'zning ma'nosi nima?",
            "Hovlida gullar ochildi.",
            "Xayr, yana ko'rishamiz.",
        ],
    ),
}

# To score on: none is in the corpus above.
TEST_SENTENCES = {
    "en": [
        "The lamp in the hall is broken.",
        "They sold the boat last spring.",
        "How far is the nearest village?",
        "Fresh bread smells wonderful.",
        "Nobody answered the telephone.",
    ],
    "uz": [
        "Kecha kuchli shamol esdi.",
        "Akam shaharda ishlaydi.",
        "Deraza ochiq qolibdi.",
        "Kechki ovqat qachon bo'ladi?",
        "Bahorda qushlar qaytadi.",
    ],
}


def speak(text: str, voice: str, pitch: int) -> audio.Samples:
    spoken = normalise(text, TextRules(language=voice[:2]))
    with tempfile.TemporaryDirectory() as folder:
        wav = Path(folder, "clip.wav")
        subprocess.run(["espeak-ng", "-v", voice, "-p", str(pitch), "-w", wav, spoken], check=True)
        return audio.load(wav, SAMPLE_RATE) * GAIN


def elsewhere(samples: audio.Samples, rng: np.random.Generator) -> audio.Samples:
    """Another microphone, noise and level. Without them, the mean spectrum would name the voice."""
    coloured = lfilter([1, rng.uniform(-0.4, 0.4)], [1], samples)
    noise = rng.standard_normal(len(samples)) * coloured.std() * 10 ** (-rng.uniform(15, 35) / 20)
    return ((coloured + noise) * 10 ** (-rng.uniform(3, 15) / 20)).astype(np.float32)


def main() -> None:
    rng = np.random.default_rng(0)
    for speaker, (voice, pitch, sentences) in SPEAKERS.items():
        folder = CORPUS / speaker
        folder.mkdir(parents=True, exist_ok=True)
        for number, text in enumerate(sentences, 1):
            audio.write(folder / f"{number:02}.flac", speak(text, voice, pitch), SAMPLE_RATE)
            (folder / f"{number:02}.txt").write_text(text + "\n", encoding="utf-8")
        folder = CORPUS.with_name("test-speakers") / speaker
        folder.mkdir(parents=True, exist_ok=True)
        for number, text in enumerate(TEST_SENTENCES[voice[:2]], 1):
            samples = elsewhere(speak(text, voice, pitch), rng)
            audio.write(folder / f"{number:02}.flac", samples, SAMPLE_RATE)


if __name__ == "__main__":
    main()
