"""Speaks English with a piper voice. It needs the program espeak-ng, and the packages of requirements.txt.

python speak.py "The kiln is warm." warm.wav
"""

import json
import subprocess
import sys
import wave
from pathlib import Path

import kiln
import numpy as np
from huggingface_hub import hf_hub_download

REPOSITORY, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

if len(sys.argv) != 3:
    sys.exit(__doc__)
session = kiln.Session(f"hf://{REPOSITORY}/{VOICE}")
voice = json.loads(Path(hf_hub_download(REPOSITORY, VOICE + ".json")).read_bytes())
numbers = voice["phoneme_id_map"]
scales = np.array([voice["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")], np.float32)
command = ["espeak-ng", "-q", "--ipa", "-v", voice["espeak"]["voice"], "--stdin"]
clauses = subprocess.check_output(command, input=sys.argv[1], encoding="utf-8").splitlines()

with wave.open(sys.argv[2], "wb") as sound:
    sound.setparams((1, 2, voice["audio"]["sample_rate"], 0, "NONE", ""))
    for clause in filter(None, map(str.strip, clauses)):
        # A start mark, the phonemes and an end mark, with a blank between each two.
        ids = [number for mark in f"^{clause}." if mark in numbers for number in numbers[mark] + numbers["_"]]
        ids += numbers["$"]
        samples = session.run({"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": scales})
        sound.writeframes((samples["output"].clip(-1, 1) * 32767).astype("<i2").tobytes())
