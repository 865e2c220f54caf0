"""Small corpora and audio files, made on the spot."""

import json

import numpy as np
import soundfile


def voice(seconds=0.5, rate=16000, seed=0, level=0.3):
    """A hum with a pitch of its own for each seed, so that no two clips are duplicates."""
    time = np.arange(round(seconds * rate)) / rate
    pitch = 110 + 7 * seed
    wave = np.sin(2 * np.pi * pitch * time) + 0.5 * np.sin(2 * np.pi * 3.1 * pitch * time)
    return (wave * level / 1.5).astype(np.float32)


def save(path, samples=None, rate=16000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, voice(rate=rate) if samples is None else samples, rate, **options)
    return path


def encode(path, samples, codec, rate=48000, **options):
    """Through FFmpeg, as a phone or a browser would."""
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=rate, layout="mono", bit_rate=96000)
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    return path


def cut(path, share=0.6):
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * share)])
    return path


def tree(root, *names, **texts):
    """Empty files will do for the reader, which opens no audio."""
    for name, text in (dict.fromkeys(names, "") | texts).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def json_lines(*records):
    return "".join(json.dumps(record, default=str) + "\n" for record in records)


def faults(corpus):
    return [(finding.check, finding.clip, finding.origin) for finding in corpus.findings]


def said(corpus):
    return [(clip.speaker, clip.text) for clip in corpus.clips]
