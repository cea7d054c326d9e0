"""Print a model's speed, memory and error, before and after `tensorkit.torch.accelerate`.

Needs the `transformers` extra. It takes text, image and speech models from the Hugging Face hub.
"""

import argparse
import inspect
import sys
import time
import timeit
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

# transformers looks for a package called accelerate, and would find this file.
# ruff: noqa: E402
sys.path[:] = [folder for folder in sys.path if Path(folder) != Path(__file__).resolve().parent]

import torch
import transformers

from tensorkit.torch import accelerate, summary


def load(name: str, dtype: str) -> Any:
    """With the head that it was saved with, if it says which."""
    classes = transformers.AutoConfig.from_pretrained(name).architectures or [""]
    cls: Any = getattr(transformers, classes[0], transformers.AutoModel)
    return cls.from_pretrained(name, dtype=dtype)


def sample_inputs(name: str, model: Any, batch: int, tokens: int) -> dict[str, torch.Tensor]:
    """English for a model of text, and noise for one of images or sound."""
    config, names = model.config, inspect.signature(model.forward).parameters
    main, inputs = model.main_input_name, {}
    compares_both = "pixel_values" in names and "return_loss" in names  # as CLIP does
    if main == "input_ids" or compares_both:
        text, tokenizer = " ".join(topics["objects"].split()), transformers.AutoTokenizer
        encode: Any = tokenizer.from_pretrained(name)
        inputs["input_ids"] = torch.tensor(
            encode(text, truncation=True, max_length=tokens).input_ids
        )
    if main == "pixel_values" or compares_both:
        vision = getattr(config, "vision_config", config)
        size = getattr(vision, "image_size", 224)
        sides = [size, size] if isinstance(size, int) else size
        inputs["pixel_values"] = torch.randn(getattr(vision, "num_channels", 3), *sides)
    if main == "input_features" and hasattr(config, "max_source_positions"):
        inputs[main] = torch.randn(config.num_mel_bins, 2 * config.max_source_positions)
    if main == "input_values":
        inputs[main] = torch.randn(5 * 16_000)
    if not inputs:
        raise ValueError(f"there is no sample input for a model that takes {main}")
    if "decoder_input_ids" in names:
        inputs["decoder_input_ids"] = inputs.get("input_ids", torch.arange(tokens))
    return {
        key: torch.stack([x.to(model.dtype) if x.is_floating_point() else x] * batch)
        for key, x in inputs.items()
    }


@torch.no_grad()
def measure(model: Any, inputs: dict[str, torch.Tensor]) -> tuple[float, int, torch.Tensor]:
    """Seconds for a call, the bytes of the weights, and the first result."""
    result = model(**inputs)[0].double()
    calls, _ = (timer := timeit.Timer(lambda: model(**inputs))).autorange()
    seconds = min(timer.repeat(3, calls)) / calls
    return seconds, int(summary(model).split()[-1].replace(",", "")), result


def compare(options: argparse.Namespace) -> None:
    model = load(options.model, options.dtype)
    torch.manual_seed(0)
    inputs = sample_inputs(options.model, model, options.batch, options.tokens)
    before = measure(model, inputs)
    start = time.perf_counter()
    accelerate(model, options.format)
    took = time.perf_counter() - start
    after = measure(model, inputs)

    print(summary(model), end="\n\n")
    print(f"{'':6} {'a call':>12} {'weights':>12} {'error':>9}")
    for label, (seconds, size, result) in ("before", before), ("after", after):
        error = (result - before[2]).abs().max() / before[2].abs().max()
        print(f"{label:6} {seconds * 1e3:9.1f} ms {size / 1e6:9.1f} MB {error:9.2g}")
    print(f"{before[0] / after[0]:.2f} times the speed; accelerate took {took:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="The error is the largest difference, over the largest value."
    )
    parser.add_argument("model", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("--format", help="such as q8_0 or q4_0 (default: keep the weights' type)")
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--tokens", type=int, default=64, help="the length of a text")
    options = parser.parse_args()
    if options.batch < 1 or options.tokens < 1:
        parser.error("--batch and --tokens must be positive")
    try:
        compare(options)
    except (OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
