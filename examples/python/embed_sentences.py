"""Ranks sentences by how near their meaning is to the first one's. It needs the packages of requirements.txt.

python embed_sentences.py "A cat sits on the mat." "Stocks fell today." "A kitten rests on a rug."
"""

import sys

import kiln
import numpy as np
from numpy.typing import NDArray
from tokenizers import Padding, Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def embed(sentences: list[str]) -> NDArray[np.float32]:
    tokenizer = Tokenizer.from_pretrained(REPOSITORY).compile()
    encodings = tokenizer.encode_batch(sentences, padding=Padding(length=None, pad_id=0, pad_token="[PAD]"))
    ids = np.array([encoding.ids for encoding in encodings])
    mask = np.array([encoding.attention_mask for encoding in encodings])

    session = kiln.Session(f"hf://{REPOSITORY}/onnx/model.onnx")
    outputs = session.run({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})

    sums = outputs["last_hidden_state"].sum(axis=1, where=mask[..., None] > 0)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    first, *others = embed(sys.argv[1:])
    for similarity, sentence in sorted(zip(others @ first, sys.argv[2:], strict=True), reverse=True):
        print(f"{similarity:.3f} {sentence}")
