"""Stream an answer from SmolLM2, or another plain Llama, on tensorkit.

Needs gguf, huggingface_hub, jinja2, ml_dtypes, safetensors, tokenizers and tqdm. The first run
downloads 270 MB.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from jinja2.sandbox import SandboxedEnvironment
from llama_model import Llama
from llama_weights import BLOCK_FORMATS, FLOAT_FORMATS, Array, read_gguf, read_safetensors
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import tensorkit as tk

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def model_folder(model: str, with_weights: bool = True) -> Path:
    if Path(model).is_dir():
        return Path(model)
    patterns = ["*.json", "*.jinja"] + ["model*.safetensors"] * with_weights
    return Path(snapshot_download(model, allow_patterns=patterns))


class Conversation:
    """Turns a question into tokens, by the model's own chat template."""

    def __init__(self, folder: Path) -> None:
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        settings = json.loads((folder / "tokenizer_config.json").read_text(encoding="utf-8"))
        self.marks = {
            name: mark["content"] if isinstance(mark, dict) else mark
            for name, mark in settings.items()
            if name.endswith("_token")
        }
        self.end = self.tokenizer.token_to_id(self.marks["eos_token"])
        file = folder / "chat_template.jinja"
        text = file.read_text(encoding="utf-8") if file.exists() else settings.get("chat_template")
        if not isinstance(text, str):
            raise ValueError("the model has no chat template: choose an instruction-tuned one")
        self.template = SandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(text)

    def prompt(self, question: str) -> list[int]:
        messages = [{"role": "user", "content": question}]
        text = self.template.render(messages=messages, add_generation_prompt=True, **self.marks)
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)


def sample(logits: Array, top: int, temperature: float, random: np.random.Generator) -> int:
    values, ids = tk.top_k(logits, min(top, len(logits)))
    # The largest after Gumbel noise is a draw from softmax(values / temperature).
    return int(ids[np.argmax(values + temperature * random.gumbel(size=len(values)))])


def answer(options: argparse.Namespace) -> None:
    folder = model_folder(options.model, with_weights=not options.gguf)
    weights = read_gguf(options.gguf) if options.gguf else read_safetensors(folder)
    conversation = Conversation(folder)
    prompt = conversation.prompt(options.question)
    room = min(options.max_tokens, weights.max_tokens - len(prompt))
    if room < 1:
        raise ValueError(
            f"the prompt has {len(prompt)} tokens; the model takes {weights.max_tokens}"
        )
    model = Llama(
        weights, options.format or ("f16" if options.gguf else "q8_0"), len(prompt) + room
    )
    del weights
    if model.output.shape[1] < conversation.tokenizer.get_vocab_size():
        raise ValueError("the weights do not match the tokenizer: name their model with --model")

    random, stream = np.random.default_rng(options.seed), DecodeStream(skip_special_tokens=True)
    start = time.perf_counter()
    logits = model.feed(prompt)
    prompted = time.perf_counter()
    for _ in range(room):
        token = sample(logits[0], options.top_k, options.temperature, random)
        if token == conversation.end:
            break
        print(stream.step(conversation.tokenizer, token) or "", end="", flush=True)
        logits = model.feed([token])
    count, seconds = model.length - len(prompt), time.perf_counter() - prompted
    print(flush=True)
    print(
        f"prompt: {len(prompt)} tokens, {len(prompt) / (prompted - start):.0f} tokens a second;"
        f" answer: {count} tokens, {count / seconds:.0f} tokens a second",
        file=sys.stderr,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question")
    parser.add_argument(
        "--model", default=MODEL, help="a name on the Hugging Face hub, or a folder"
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--format",
        type=str.lower,
        choices=[*BLOCK_FORMATS, *FLOAT_FORMATS],
        help="what the weights are turned into as they load (default: q8_0)",
    )
    source.add_argument("--gguf", type=Path, help="take the model's weights from this file")
    parser.add_argument("--max-tokens", type=int, default=512, help="the longest answer")
    parser.add_argument("--top-k", type=int, default=40, help="sample among this many tokens")
    parser.add_argument("--temperature", type=float, default=0.2, help="0 always takes the best")
    parser.add_argument("--seed", type=int)
    options = parser.parse_args()
    if options.max_tokens < 1 or options.top_k < 1 or not options.temperature >= 0:
        parser.error("--max-tokens and --top-k must be positive, and --temperature not negative")
    try:
        answer(options)
    except (OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
