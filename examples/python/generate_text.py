"""Answers a question with SmolLM2, in either form that docs/text.md exports. It needs requirements.txt's packages.

python generate_text.py smollm2/model.onnx "Why is the sky blue?"
"""

import sys
from collections.abc import Iterator

import kiln
import numpy as np
from tokenizers import Tokenizer

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
END_OF_TURN, MOST_TOKENS = 2, 200


def generate(session: kiln.Session, tokens: list[int]) -> Iterator[int]:
    ports = {port.name: port for port in session.inputs}
    cache = {
        name: np.zeros([1, *(size if isinstance(size, int) else 0 for size in port.shape[1:])], port.dtype)
        for name, port in ports.items()
        if name.startswith("past_key_values") and port.shape
    }
    past = 0
    for _ in range(MOST_TOKENS):
        total = past + len(tokens)
        feeds = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(past, total)[None],
        }
        outputs = session.run({name: array for name, array in feeds.items() if name in ports} | cache)
        cache = {name: outputs[name.replace("past_key_values", "present")] for name in cache}
        past, tokens = total, [int(outputs["logits"][0, -1].argmax())]
        if tokens == [END_OF_TURN]:
            return
        yield tokens[0]


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    tokenizer = Tokenizer.from_pretrained(REPOSITORY).compile()
    prompt = f"<|im_start|>user\n{sys.argv[2]}<|im_end|>\n<|im_start|>assistant\n"
    print(tokenizer.decode(list(generate(kiln.Session(sys.argv[1]), list(tokenizer.encode(prompt).ids)))))
