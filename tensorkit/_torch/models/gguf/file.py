"""Opens a GGUF file, or all the parts of a split one."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np

from ...._args.types import Array
from ....errors import ArgumentError

# A file names only one end token, and a chat model often ends its turn with another.
_ENDS_OF_TURN = {
    *("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|endoftext|>", "<|end|>"),
    *("<end_of_turn>", "<eos>", "<|return|>", "<|call|>"),
}


class StoredTensor(NamedTuple):
    shape: tuple[int, ...]  # in weights
    kind: gguf.GGMLQuantizationType
    data: Array  # a view of the mapped file: floats, or rows of blocks


@dataclass
class File:
    path: Path
    fields: dict[str, Any]
    tensors: dict[str, StoredTensor]
    end_tokens: list[int]

    def refusal(self, reason: str) -> ArgumentError:
        return ArgumentError(f"path '{self.path}' {reason}")

    def damage(self, what: str) -> ArgumentError:
        return self.refusal(f"is damaged or is not a GGUF file ({what}): download it again")


def _end_tokens(fields: dict[str, gguf.ReaderField]) -> list[int]:
    named = [fields.get(f"tokenizer.ggml.{end}_token_id") for end in ("eos", "eot", "eom")]
    ends = [field.contents() for field in named if field]
    words, kinds = fields.get("tokenizer.ggml.tokens"), fields.get("tokenizer.ggml.token_type")
    if words and kinds:
        special = np.flatnonzero(np.array(kinds.contents()) != gguf.TokenType.NORMAL).tolist()
        found = {word: i for i in special if (word := words.contents(i)) in _ENDS_OF_TURN}
        if "<|return|>" in found:  # in gpt-oss, this one ends only a message within the turn
            found.pop("<|end|>", None)
        ends += found.values()
    return list(dict.fromkeys(ends))


def _read_part(path: Path) -> File:
    """Keeps nothing of the reader, which holds several arrays for each word of the vocabulary."""
    file = File(path, {}, {}, [])
    try:
        reader = gguf.GGUFReader(path)
        file.end_tokens = _end_tokens(reader.fields)
        for name, field in reader.fields.items():
            if not name.startswith("tokenizer.") or name.endswith("_token_id"):
                file.fields[name] = field.contents()
    except (ValueError, LookupError, OverflowError) as error:
        raise file.damage(str(error)) from error
    if reader.endianess == gguf.GGUFEndian.BIG:
        raise file.refusal("is a big-endian GGUF file: download the little-endian one")
    for tensor in reader.tensors:
        shape = tuple(map(int, reversed(tensor.shape)))
        file.tensors[tensor.name] = StoredTensor(shape, tensor.tensor_type, np.asarray(tensor.data))
    return file


def read(path: Path) -> File:
    """Of a split file, `path` may be any part."""
    given = _read_part(path)
    count = given.fields.get("split.count", 1)
    if type(count) is not int or count > 0xFFFF:
        raise given.damage(f"split.count is {count!r}")
    if count <= 1:
        return given
    stem = re.sub(r"(-\d{5}-of-\d{5})?\.gguf$", "", path.name)
    paths = [path.with_name(f"{stem}-{i + 1:05}-of-{count:05}.gguf") for i in range(count)]
    if absent := [part.name for part in paths if not part.exists()]:
        raise given.refusal(f"is one of {count} parts: put {', '.join(absent)} beside it")
    whole, *others = (given if part == path else _read_part(part) for part in paths)
    for part in others:
        if twice := whole.tensors.keys() & part.tensors.keys():
            raise part.damage(f"another part holds {min(twice)} too")
        whole.tensors |= part.tensors
    return whole
