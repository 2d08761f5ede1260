"""Prints the chance of speech in each 32 ms of a stream, by silero-vad (github.com/snakers4/silero-vad).

ffmpeg -i talk.mp3 -f s16le -ac 1 -ar 16000 - | python stream_voice.py silero_vad.onnx
"""

import sys

import kiln
import numpy as np

RATE, CHUNK, CONTEXT = 16000, 512, 64

if len(sys.argv) != 2:
    sys.exit(__doc__)
samples = np.zeros((1, CONTEXT + CHUNK), np.float32)
state = np.zeros((2, 1, 128), np.float32)
chance = np.zeros((1, 1), np.float32)

# The state is both an input and an output, so each run leaves it ready for the next.
session = kiln.Session(sys.argv[1], device="cpu", threads=1)
session.bind({"input": samples, "state": state, "sr": np.array(RATE)}, {"output": chance, "stateN": state})

position = 0
while len(chunk := sys.stdin.buffer.read(2 * CHUNK)) == 2 * CHUNK:
    samples[0, :CONTEXT] = samples[0, -CONTEXT:]
    samples[0, CONTEXT:] = np.frombuffer(chunk, "<i2") / 32768
    session.run_bound()
    print(f"{position / RATE:.3f} {chance.item():.5f}", flush=True)
    position += CHUNK
