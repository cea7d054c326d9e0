"""Builds a model with no weights, and gives it those of a GGUF file."""

from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn
from tqdm import tqdm

from ....errors import ArgumentError
from ...threads import torch_threads
from ..experts import STACKS
from ..packing import return_freed_memory
from ..store import Store
from ..weight import packed_parameter
from .file import File, StoredTensor, read
from .names import listed, tensor_names
from .settings import config_of
from .tensors import as_floats, in_halves, in_q8_0, is_ours, joined, packed

_TURNED_IN_PAIRS = ("llama", "mixtral")


def _empty_model(config: Any) -> Any:
    """Its parameters are on the meta device. Its buffers, which no file holds, are real."""
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)  # type: ignore[no-untyped-call]
    model.tie_weights()  # transformers 5.0 leaves that out on the meta device
    body = model.model
    body.rotary_emb = type(body.rotary_emb)(config)
    if hasattr(body.embed_tokens, "embed_scale"):
        body.embed_tokens.embed_scale = torch.tensor(config.hidden_size**0.5, dtype=torch.float32)
    return model.eval()


class _Filler:
    def __init__(self, file: File, model: Any, compute: str | None) -> None:
        self.file, self.model, self.compute = file, model, compute
        self.kind = model.config.model_type
        self.sources = {name: tensor_names(name, self.kind) for name, _ in model.named_parameters()}
        self.converted: set[str] = set()

    def _is_k_by_n(self, name: str) -> bool:
        """A file's matrices are all n x k."""
        return self.kind == "gpt_oss" and name.endswith(STACKS)

    def check(self) -> None:
        """Before any work, so that a large file fails at once."""
        file, wanted = self.file, {part for parts in self.sources.values() for part in parts}
        if unused := file.tensors.keys() - wanted:
            raise file.refusal(
                f"has tensors for which {type(self.model).__name__} has no use: {listed(unused)}"
            )
        if missing := wanted - file.tensors.keys():
            raise file.damage(f"it lacks the tensors {listed(missing)}")
        for name, parts in self.sources.items():
            shape = list(self.model.get_parameter(name).shape)
            if self._is_k_by_n(name):
                shape[1:] = reversed(shape[1:])
            if len(parts) == 2:
                shape[1] //= 2
            for part in parts:
                if (found := file.tensors[part].shape) != tuple(shape):
                    raise file.damage(f"{part} has shape {found}, and not {tuple(shape)}")

    def _tensor(self, name: str, is_packed: bool) -> StoredTensor:
        parts = [self.file.tensors[part] for part in self.sources[name]]
        kinds = {part.kind for part in parts}
        if is_packed and not (len(kinds) == 1 and is_ours(*kinds)):
            self.converted |= {kind.name for kind in kinds}
            parts = list(map(in_q8_0, parts))
        elif not is_packed:
            parts = [part._replace(data=as_floats(part)) for part in parts]
        if len(parts) == 2:
            return joined(parts[0], parts[1], interleaves=self.kind == "gpt_oss")
        if self.kind in _TURNED_IN_PAIRS and name.split(".")[-2] in ("q_proj", "k_proj"):
            return in_halves(parts[0], self.model.config.head_dim)
        return parts[0]

    def _parameter(self, name: str, module: nn.Module) -> Any:
        is_matrix = isinstance(module, (nn.Linear, nn.Embedding)) and name.endswith("weight")
        if is_matrix or name.endswith(STACKS):
            matrix = packed(self._tensor(name, is_packed=True), self.compute)
            return packed_parameter(Store(matrix, not self._is_k_by_n(name), False), torch.float32)
        values = torch.from_numpy(self._tensor(name, is_packed=False).data)
        is_offset = self.kind == "gemma3_text"  # its norms add 1, which a file has added already
        return nn.Parameter(values - 1 if is_offset else values)

    def fill(self, name: str) -> None:
        path, _, attribute = name.rpartition(".")
        module, sources = self.model.get_submodule(path), " and ".join(self.sources[name])
        try:
            module._parameters[attribute] = self._parameter(name, module)
        except NotImplementedError as error:
            kind = self.file.tensors[self.sources[name][0]].kind.name
            raise self.file.refusal(
                f"has {sources} in {kind}, which neither tensorkit nor the gguf package can read"
            ) from error
        except ArgumentError as error:
            raise self.file.damage(f"{sources}: {error}") from error

    def size(self, name: str) -> int:
        return sum(self.file.tensors[part].data.nbytes for part in self.sources[name])


def filled_model(path: Path, compute: str | None) -> tuple[Any, set[str]]:
    """The model, and the formats that went to q8_0."""
    file = read(path)
    return_freed_memory()
    model = _empty_model(config_of(file))
    filler = _Filler(file, model, compute)
    filler.check()
    total = sum(map(filler.size, filler.sources))
    bar = tqdm(desc=path.name, total=total, unit="B", unit_scale=True, leave=False, disable=None)
    with bar, torch_threads:
        for name in filler.sources:
            filler.fill(name)
            bar.update(filler.size(name))
    model.tie_weights()  # again, since the embedding has a new parameter
    if file.end_tokens:
        model.generation_config.eos_token_id = file.end_tokens
    return model, filler.converted
