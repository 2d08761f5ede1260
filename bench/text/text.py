"""Text and speech models beside ONNX Runtime, at lengths that neither engine has seen before.

    python bench/text/text.py --decoder smollm2/model.onnx --encoder minilm.onnx --voice piper.onnx

docs/text.md says how to get the models. The engines take turns, and each figure is a median in milliseconds.
"""

import argparse
import ctypes
import mmap
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "build/python"))
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "api"))
import kiln
from c_api import call, library, make

Arrays = dict[str, NDArray[Any]]
Run = Callable[[Arrays], Arrays]
ENCODER_POSITIONS = 1500  # Whisper's
RANDOM = np.random.default_rng(0)


class Engines:
    def __init__(self, path: str, device: str, threads: int) -> None:
        self.path, self.device, self.threads = path, device, threads
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.peer = onnxruntime.InferenceSession(path, options)
        self.own = kiln.Session(path, device, threads=threads)
        self.inputs = {port.name: port.shape for port in self.peer.get_inputs()}
        self.outputs = [port.name for port in self.peer.get_outputs()]

    def run_peer(self, feeds: Arrays) -> Arrays:
        return dict(zip(self.outputs, self.peer.run(None, feeds), strict=True))

    def compare(self, label: str, measure: Callable[[Run], list[float]]) -> list[float]:
        """Gives the peer's times."""
        own, peer = in_turn(measure, self.own.run), in_turn(measure, self.run_peer)
        report(label, own, peer)
        return peer


def in_turn(measure: Callable[[Run], list[float]], run: Run) -> list[float]:
    time.sleep(0.1)  # for the other engine's threads to stop spinning
    return measure(run)


def report(label: str, own: list[float], peer: list[float]) -> None:
    mine, theirs = median(own) * 1e3, median(peer) * 1e3
    print(f"  {label:44} kiln {mine:8.2f}  ONNX Runtime {theirs:8.2f}  {theirs / mine:5.2f}x", end="")
    print(f"  (in all, {sum(peer) / sum(own):.2f}x)", flush=True)


def timed(run: Run, feeds: Arrays, times: list[float]) -> Arrays:
    began = time.perf_counter()
    results = run(feeds)
    times.append(time.perf_counter() - began)
    return results


def empty_cache(engines: Engines, capacity: int) -> Arrays:
    return {
        name: np.random.default_rng(list(name.encode())).standard_normal(
            (1, shape[1], ENCODER_POSITIONS, shape[3]), np.float32
        )
        if ".encoder." in name
        else np.zeros((1, shape[1], capacity, shape[3]), np.float32)
        for name, shape in engines.inputs.items()
        if name.startswith("past")
    }


def step_inputs(engines: Engines, tokens: list[int], past: int) -> Arrays:
    feeds = {
        "input_ids": np.array([tokens]),
        "attention_mask": np.ones((1, past + len(tokens)), np.int64),
        "position_ids": np.arange(past, past + len(tokens))[None],
    }
    return {name: array for name, array in feeds.items() if name in engines.inputs}


def present(name: str) -> str:
    return name.replace("past_key_values", "present")


def generate(engines: Engines, run: Run, prompt: list[int], count: int, times: list[float]) -> Iterator[Arrays]:
    """Feeds each result back, and yields each step's inputs."""
    cache, tokens, past = empty_cache(engines, 0), prompt, 0
    for _ in range(count + 1):
        feeds = step_inputs(engines, tokens, past) | cache
        results = timed(run, feeds, times if past else [])
        cache = {name: results.get(present(name), array) for name, array in cache.items()}
        past, tokens = past + len(tokens), [int(results["logits"][0, -1].argmax())]
        yield feeds


def bound_runs(engines: Engines, cache: Arrays) -> list[Run]:
    """Each engine with one buffer for a layer's past and present."""

    def own(feeds: Arrays) -> Arrays:
        engines.own.bind(feeds | cache, {present(name): array for name, array in cache.items()})
        return engines.own.run_bound()

    binding = engines.peer.io_binding()
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(array) for name, array in cache.items()}
    binding.bind_output("logits")
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
        binding.bind_ortvalue_output(present(name), value)

    def peer(feeds: Arrays) -> Arrays:
        for name, array in feeds.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("logits")
        engines.peer.run_with_iobinding(binding)
        return {}

    return [own, peer]


def tokens_from_c(engines: Engines, prompt: list[int], count: int) -> list[float]:
    """Times kiln_session_run() alone, with each cache fed back unmapped."""
    model, device = make("model_load", engines.path.encode()), make("device_open", engines.device.encode())
    session = make("session_create", model, device, (ctypes.c_int * 128)(0, 0, 0, 0, engines.threads))
    types = {"float32": 1, "int64": 7}

    def tensors(arrays: Arrays) -> dict[str, int | None]:
        return {
            name: make("tensor_create_from", x.ctypes, types[x.dtype.name], x.ndim, x.ctypes.shape).value
            for name, x in arrays.items()
        }

    def release(handles: Iterable[int | None]) -> None:
        for handle in handles:
            library.kiln_tensor_release(ctypes.c_void_p(handle))

    held, times = tensors(empty_cache(engines, 0)), []
    for past in [0, *range(len(prompt), len(prompt) + count)]:
        fresh = tensors(step_inputs(engines, [past] if past else prompt, past))
        inputs = (ctypes.c_void_p * len(engines.inputs))(*((held | fresh)[name] for name in engines.inputs))
        outputs = (ctypes.c_void_p * len(engines.outputs))()
        began = time.perf_counter()
        call("session_run", session, inputs, ctypes.c_size_t(len(inputs)), outputs, ctypes.c_size_t(len(outputs)))
        times.append(time.perf_counter() - began)
        results = dict(zip(engines.outputs, outputs, strict=True))
        for name in [name for name in held if present(name) in results]:
            release([held[name]])
            held[name] = results.pop(present(name))
        release([*fresh.values(), *results.values()])
    release(held.values())
    library.kiln_session_release(session)
    library.kiln_device_release(device)
    library.kiln_model_release(model)
    return times[1:]


def has_fused_attention(path: str) -> bool:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return contents.find(b"GroupQueryAttention") >= 0


def bench_decoder(engines: Engines, count: int) -> None:
    takes_prompts = "attention_mask" in engines.inputs
    prompt = list(range(300, 324 if takes_prompts else 301))
    chosen: list[list[int]] = []

    def tokens(run: Run) -> list[float]:
        times: list[float] = []
        chosen.append([int(feeds["input_ids"][0, -1]) for feeds in generate(engines, run, prompt, count, times)])
        return times

    peer = engines.compare("a token, fed back", tokens)
    report("the same through kiln's C API", tokens_from_c(engines, prompt, count), peer)
    same = next((i for i, (a, b) in enumerate(zip(*chosen, strict=True)) if a != b), count)
    new: list[float] = []
    again: list[float] = []
    for feeds in generate(engines, engines.own.run, prompt, count // 2, new):
        timed(engines.own.run, feeds, again)
    print(
        f"  the first {same} of {count} tokens agree; a new length costs {median(new) / median(again):.2f} of a repeat"
    )
    if not takes_prompts:
        return

    def prompts(run: Run) -> list[float]:
        times: list[float] = []
        for length in (126, 130, 127, 129, 128):
            timed(run, step_inputs(engines, list(range(300, 300 + length)), 0) | empty_cache(engines, 0), times)
        return times

    engines.compare("a prompt of about 128", prompts)

    def in_place(run: Run) -> list[float]:
        times: list[float] = []
        run(step_inputs(engines, prompt, 0))
        for past in range(len(prompt), len(prompt) + count):
            timed(run, step_inputs(engines, [past], past), times)
        return times

    for capacity in (256, 8192) if has_fused_attention(engines.path) else ():
        runs = bound_runs(engines, empty_cache(engines, capacity))
        report(f"a token, bound to a cache of {capacity}", *(in_turn(in_place, run) for run in runs))
        new, again = [], []
        for past in range(len(prompt), len(prompt) + count // 2):
            timed(runs[0], step_inputs(engines, [past], past), new)
            timed(runs[0], step_inputs(engines, [past], past), again)
        print(f"  there, a new length costs {median(new) / median(again):.2f} of a repeat")


def bench_lengths(engines: Engines, label: str, samples: list[Arrays]) -> None:
    def sentences(run: Run) -> list[float]:
        times: list[float] = []
        for feeds in samples:
            timed(run, {name: feeds[name] for name in engines.inputs}, times)
        return times

    engines.compare(label, sentences)


def sentence(length: int) -> Arrays:
    ids = RANDOM.integers(1000, 20000, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def phonemes(length: int) -> Arrays:
    ids = RANDOM.integers(14, 40, (1, length)) * (np.arange(length) % 2)
    scales = np.array([0.667, 1, 0], np.float32)  # with no noise in the durations, both engines speak equally long
    return {"input": ids, "input_lengths": np.array([length]), "scales": scales}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--decoder", action="append", default=[], help="a decoder with a key-value cache")
    parser.add_argument("--encoder", action="append", default=[], help="a sentence encoder, such as MiniLM")
    parser.add_argument("--voice", action="append", default=[], help="a piper voice")
    parser.add_argument("--tokens", type=int, default=200)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    for path in arguments.decoder + arguments.encoder + arguments.voice:
        print(path, flush=True)
        engines = Engines(path, arguments.device, arguments.threads)
        if path in arguments.decoder:
            bench_decoder(engines, arguments.tokens)
        elif path in arguments.encoder:
            bench_lengths(engines, "a sentence of 6 to 65 tokens", [sentence(6 + n) for n in RANDOM.permutation(60)])
        else:
            bench_lengths(
                engines, "a sentence of 41 to 113 ids", [phonemes(41 + 8 * n) for n in RANDOM.permutation(10)]
            )


if __name__ == "__main__":
    main()
