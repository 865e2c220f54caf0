"""Small corpora and audio files, made on the spot."""

import json
from fractions import Fraction

import numpy as np
import soundfile

RATE = 48000


def voice(seconds=0.5, rate=16000, seed=0, level=0.3):
    """A hum with a pitch of its own for each seed, so that no two clips are duplicates."""
    time = np.arange(round(seconds * rate)) / rate
    pitch = 110 + 7 * seed
    wave = np.sin(2 * np.pi * pitch * time) + 0.5 * np.sin(2 * np.pi * 3.1 * pitch * time)
    return (wave * level / 1.5).astype(np.float32)


def babble(seconds=2, seed=0, rate=RATE):
    """Unlike a hum, it fits itself at only one lag."""
    noise = np.random.default_rng(seed).normal(0, 0.3, round(seconds * rate))
    return np.convolve(noise, np.hanning(33) / 16, "same").astype(np.float32)


def save(path, samples=None, rate=16000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, voice(rate=rate) if samples is None else samples, rate, **options)
    return path


def encode(path, samples, codec, rate=48000, bit_rate=96000, **options):
    """Through FFmpeg, as a phone or a browser would."""
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=rate, layout="mono", bit_rate=bit_rate)
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    return path


def film(path, *tracks, codec="aac", picture="mpeg4", seconds=2, default=0):
    """Each track is a list of sounds, with the second at which each starts."""
    import av

    with av.open(str(path), "w") as container:
        video = container.add_stream(picture, rate=25, width=32, height=32)
        streams = [container.add_stream(codec, rate=RATE, layout="mono") for _ in tracks]
        for number, stream in enumerate(streams):
            stream.disposition = av.stream.Disposition(int(number == default))
        packets = []
        for number in range(seconds * 25):
            frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
            frame.pts = number
            packets += video.encode(frame)
        for stream, sounds in zip(streams, tracks, strict=True):
            for start, samples in sounds:
                for at in range(0, len(samples), 1024):
                    frame = av.AudioFrame.from_ndarray(samples[None, at : at + 1024], "flt", "mono")
                    frame.sample_rate, frame.time_base = RATE, Fraction(1, RATE)
                    frame.pts = round(start * RATE) + at
                    packets += stream.encode(frame)
        packets += [packet for stream in (video, *streams) for packet in stream.encode(None)]
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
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
