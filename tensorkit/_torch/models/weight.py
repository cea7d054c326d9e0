"""A tensor that holds a packed matrix, and acts as the floats that it replaced.

It works beneath autograd, in torch's dispatcher, so gradients, autocast and the fast paths of
torch's own layers behave as they did. Products use the packed matrix, views share it, writes pack
it again, and every other operator gets the dequantised values.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ..._args.types import Array
from ...errors import ArgumentError
from ..tensors import optional_view, viewed
from .products import product
from .readable import FLOATS, holds_floats, is_plain, outside_graphs
from .store import Store
from .stored import reduced

aten = torch.ops.aten
_CPU = torch.device("cpu")
_UNMAPPED = 1 << 62


class PackedWeight(Tensor):
    store: Store
    _is_param: bool

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls: Any, store: Store, like: Tensor) -> "PackedWeight":
        """`like` gives the type, and the place in the store."""
        with torch.inference_mode(False):  # or a view could not share its base's version
            self: PackedWeight = Tensor._make_wrapper_subclass(
                cls,
                like.shape,
                like.stride(),
                like.storage_offset(),
                dtype=like.dtype,
                device=_CPU,
            )
        torch._C._set_throw_on_mutable_data_ptr(self)  # C code would read a null pointer
        self.store = store
        return self

    def __init__(self, store: Store, like: Tensor) -> None:
        pass

    def is_whole(self) -> bool:
        return self.shape == self.store.shape and self.is_contiguous()

    def placed_in(self, whole: Tensor) -> Tensor:
        return whole.as_strided(self.shape, self.stride(), self.storage_offset())

    def unpacked(self) -> Tensor:
        whole = self.store.unpacked(self.dtype)
        return whole if self.is_whole() else self.placed_in(whole)

    @classmethod
    @outside_graphs
    def __torch_dispatch__(
        cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if operator in _SHORTCUTS:
            result = _SHORTCUTS[operator](*args, **kwargs)
            if result is not None:
                return result
        # Inference mode hands over `linear`, `matmul` and `to` before torch has split them up.
        if _is_composite(operator) and not any(getattr(a, "is_nested", False) for a in args):
            return operator.decompose(*args, **kwargs)
        if operator is aten.view.dtype or torch.Tag.inplace_view in operator.tags:
            raise ArgumentError(f"a packed weight has no memory for {operator}: use a .clone()")
        if operator.is_view:
            return _viewed(operator, *args, **kwargs)
        if operator._schema.is_mutable:
            return _written(operator, args, kwargs)
        args, kwargs = tree_map_only(PackedWeight, PackedWeight.unpacked, (args, kwargs))
        return operator(*args, **kwargs)

    # What follows never reaches the dispatcher.

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, values: Tensor) -> None:
        """`Module.to` and `resize_token_embeddings` come this way. Older views keep old values."""
        if values is self:
            return
        if not isinstance(values, Tensor):
            raise TypeError(f"data must be a tensor, got {type(values).__name__}")
        if isinstance(values, PackedWeight) and not values.is_whole():
            values = values.unpacked()
        if isinstance(values, PackedWeight):
            store = values.store
        elif holds_floats(values) and values.ndim == len(self.store.shape):
            store = self.store.repacked(values.detach(), self.dtype)
        else:
            return self._become(torch.nn.Parameter(values, requires_grad=False))
        Tensor.data.__set__(self, packed_parameter(store, values.dtype))  # type: ignore[attr-defined]
        self.store = store

    def _become(self, plain: Tensor) -> None:
        """In place, so that every module that holds this weight follows."""
        torch.utils.swap_tensors(self, plain)  # type: ignore[no-untyped-call]

    @property
    def requires_grad(self) -> bool:
        return False

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        """Training needs floats, so the weight becomes an ordinary parameter again."""
        if wanted and not self._is_parameter():
            raise ArgumentError("a view of a packed weight is frozen: use a .clone()")
        if wanted:
            self._become(torch.nn.Parameter(self.unpacked()))

    def requires_grad_(self, requires_grad: bool = True) -> "PackedWeight":
        self.requires_grad = requires_grad
        return self

    def data_ptr(self) -> int:
        """No address, but libraries compare these to find tied weights, so each has its own."""
        return _UNMAPPED + id(self.store) + self.storage_offset()  # type: ignore[return-value]

    def numpy(self, *, force: bool = False) -> Array:
        array: Array = self.unpacked().numpy()
        array.flags.writeable = False  # a write would be lost
        return array

    def tolist(self) -> Any:
        return self.unpacked().tolist()

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any:
        raise BufferError("a packed weight has no memory to share: use a .clone()")

    def untyped_storage(self) -> Any:
        raise NotImplementedError("a packed weight has no storage: use a .clone()")

    def __format__(self, format_spec: str) -> str:
        return (
            format(self.unpacked(), format_spec)
            if self.ndim == 0
            else format(repr(self), format_spec)
        )

    def share_memory_(self) -> "PackedWeight":
        return self  # a frozen weight needs no sharing, and another process gets it by pickle

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"PackedWeight({self.unpacked()}, format={self.store.whole.format!r})"

    def _is_parameter(self) -> bool:
        return isinstance(self, torch.nn.Parameter) and self.is_whole()

    def __deepcopy__(self, memo: Any) -> Tensor:
        if not self._is_parameter():
            return self.unpacked().clone()
        return packed_parameter(self.store.copy(), self.dtype)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not self._is_parameter():
            return self.unpacked().clone().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]
        store = self.store
        return reduced("weight", store.alone(), store.is_transposed, store.rounds_twice, self.dtype)


@functools.cache
def _guard_plain_tensors() -> torch.library.Library:
    """`plain.data = packed` would leave a tensor with no memory, and crash its next operator.

    torch asks one operator first, and answers it before `__torch_dispatch__` could. This kernel
    runs only for tensor subclasses, and gives torch's own answer for all but ours.
    """
    operator = aten._has_compatible_shallow_copy_type.default

    def can_take_data(target: Tensor, source: Tensor) -> bool:
        if isinstance(source, PackedWeight) and not isinstance(target, PackedWeight):
            raise ArgumentError("a packed weight has no memory to share: assign a .clone()")
        return bool(operator.decompose(target, source))

    library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    library.impl(operator, can_take_data, "PythonTLSSnapshot")  # type: ignore[no-untyped-call]
    return library


def packed_parameter(store: Store, dtype: torch.dtype) -> PackedWeight:
    _guard_plain_tensors()
    weight = PackedWeight(store, torch.empty(store.shape, dtype=dtype, device="meta"))
    weight._is_param = True  # how nn.Parameter marks a subclass
    return weight


@functools.cache
def _is_composite(operator: Any) -> bool:
    return bool(
        operator.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    )


def _viewed(operator: Any, weight: PackedWeight, *args: Any, **kwargs: Any) -> Any:
    like = weight.placed_in(torch.empty(weight.store.shape, dtype=weight.dtype, device="meta"))
    views = operator(like, *args, **kwargs)
    return tree_map_only(Tensor, functools.partial(PackedWeight, weight.store), views)


def _written(operator: Any, args: Any, kwargs: Any) -> Any:
    """Runs an operator that writes on unpacked copies, and packs those that it wrote into."""
    wholes: dict[Store, Tensor] = {}
    originals: dict[int, PackedWeight] = {}

    def unpacked(weight: PackedWeight) -> Tensor:
        if weight.store not in wholes:
            wholes[weight.store] = weight.store.unpacked(weight.dtype)
        values = weight.placed_in(wholes[weight.store])
        originals[id(values)] = weight
        return values

    plain_args, plain_kwargs = tree_map_only(PackedWeight, unpacked, (args, kwargs))
    result = operator(*plain_args, **plain_kwargs)
    targets = [
        args[i] if i < len(args) else kwargs.get(argument.name)
        for i, argument in enumerate(operator._schema.arguments)
        if argument.alias_info and argument.alias_info.is_write
    ]
    for store in {t.store for t in tree_leaves(targets) if isinstance(t, PackedWeight)}:
        if wholes[store].untyped_storage().nbytes() != wholes[store].nbytes:
            raise ArgumentError("a packed weight cannot grow: assign to its .data")
        store.held = store.repacked(wholes[store], wholes[store].dtype).held
    return tree_map_only(Tensor, lambda t: originals.get(id(t), t), result)


def _multiplied(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    """`x @ weight + bias`, if the weight is a whole packed matrix or its transpose."""
    if not (isinstance(weight, PackedWeight) and len(weight.store.shape) == 2 and holds_floats(x)):
        return None
    if x.ndim != weight.ndim or x.ndim < 2 or x.shape[-1] != weight.shape[-2]:
        return None
    if x.shape[:-2] != weight.shape[:-2] or any(weight.stride()[:-2]):
        return None
    if bias is not None and not (
        is_plain(bias) and bias.dtype in FLOATS and bias.shape == weight.shape[-1:]
    ):
        return None
    rows, columns = weight.store.shape
    place = weight.shape[-2:], weight.stride()[-2:]
    is_flipped = place == ((columns, rows), (1, columns))
    if not is_flipped and place != ((rows, columns), (columns, 1)):
        return None
    trans_b = is_flipped != weight.store.is_transposed
    return product(x, weight.store, optional_view(bias), trans_b)


def _mm(a: Tensor, b: Tensor) -> Tensor | None:
    if isinstance(b, PackedWeight) or min(a.ndim, b.ndim) < 2:
        return _multiplied(a, b)
    flipped = _multiplied(b.mT, _viewed(aten.transpose.int, a, -1, -2))  # type: ignore[arg-type]
    return None if flipped is None else flipped.mT.contiguous()


def _addmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor | None:
    return _multiplied(a, b, bias) if alpha == 1 and beta == 1 else None


def _embedding(weight: Tensor, indices: Tensor, *_: Any) -> Tensor | None:
    if not (isinstance(weight, PackedWeight) and weight.store.is_transposed and weight.is_whole()):
        return None
    if weight.ndim != 2 or not is_plain(indices) or indices.dtype not in (torch.int64, torch.int32):
        return None
    ids = viewed(indices)
    if ids.size == 0 or ids.min() < 0 or ids.max() >= len(weight):
        return None  # torch has the error to raise
    return weight.store.columns(ids).to(weight.dtype)


def _set_to_itself(weight: Tensor, source: Tensor) -> Tensor | None:
    """Which is how a parametrisation begins."""
    return weight if source is weight else None


# Each returns None for a call that it does not cover.
_SHORTCUTS: dict[Any, Callable[..., Tensor | None]] = {
    aten.mm.default: _mm,
    aten.bmm.default: _mm,
    aten.addmm.default: _addmm,
    aten.embedding.default: _embedding,
    aten.set_.source_Tensor: _set_to_itself,
}
