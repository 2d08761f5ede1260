"""Transcribes up to 30 seconds of English with Whisper. It needs the packages of requirements.txt.

ffmpeg -i talk.mp3 -f s16le -ac 1 -ar 16000 - | python transcribe.py
"""

import sys

import kiln
import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

REPOSITORY = "Xenova/whisper-tiny"
RATE, WINDOW, HOP, BANDS, FRAMES = 16000, 400, 160, 80, 3000
START = [50258, 50259, 50359, 50363]  # a transcript, in English, not translated, with no timestamps
END, MOST_TOKENS = 50257, 440


def mel_filters() -> NDArray[np.float64]:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz (15 mels) and logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / step, BANDS + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * step))
    frequencies = np.fft.rfftfreq(WINDOW, 1 / RATE)
    return np.array(
        [np.interp(frequencies, edges[i : i + 3], [0, 2 / (edges[i + 2] - edges[i]), 0]) for i in range(BANDS)]
    )


def log_mel(samples: NDArray[np.float64]) -> NDArray[np.float32]:
    padded = np.pad(np.pad(samples, (0, HOP * FRAMES))[: HOP * FRAMES], WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[::HOP][:FRAMES]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(mel_filters() @ power.T, 1e-10))
    return np.asarray(np.maximum(levels, levels.max() - 8)[None] / 4 + 1, np.float32)


def transcribe(samples: NDArray[np.float64]) -> list[int]:
    encoder = kiln.Session(f"hf://{REPOSITORY}/onnx/encoder_model.onnx")
    decoder = kiln.Session(f"hf://{REPOSITORY}/onnx/decoder_model_merged.onnx")
    audio = encoder.run({"input_features": log_mel(samples)})["last_hidden_state"]
    cache = {port.name: np.zeros((1, 6, 0, 64), np.float32) for port in decoder.inputs if port.name.startswith("past")}
    text: list[int] = []
    while len(text) < MOST_TOKENS:
        feeds = {"input_ids": np.array([text[-1:] or START]), "use_cache_branch": np.array([bool(text)])}
        outputs = decoder.run(feeds | cache | {"encoder_hidden_states": audio})
        for name in cache:
            if ".decoder." in name or not text:  # the audio's keys and values are computed once
                cache[name] = outputs[name.replace("past_key_values", "present")]
        if (token := int(outputs["logits"][0, -1].argmax())) == END:
            break
        text.append(token)
    return text


if __name__ == "__main__":
    tokens = transcribe(np.frombuffer(sys.stdin.buffer.read(), "<i2") / 32768)
    print(Tokenizer.from_pretrained(REPOSITORY).compile().decode(tokens).strip())
