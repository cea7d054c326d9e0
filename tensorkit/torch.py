"""tensorkit in PyTorch, on the CPU.

`accelerate` makes a model faster in place, and `summary` shows what it did. `load_gguf` opens a
GGUF file as such a model.

The rest is SplineCNN, in place of `torch_spline_conv` and PyTorch Geometric's layer. It shares
memory with its tensors, has first derivatives, and runs under `torch.compile` and
`torch.jit.script`. Tensors may be float32, float64, float16 or bfloat16.
"""

from ._torch.models.accelerating import accelerate
from ._torch.models.gguf.loading import load_gguf
from ._torch.models.stored import _rebuild
from ._torch.models.summarising import summary
from ._torch.safe_loading import allow_stored_matrices as _allow_stored_matrices
from ._torch.splines.functions import spline_basis, spline_conv, spline_weighting
from ._torch.splines.layer import SplineConv
from ._torch.splines.lazy_weights import RootWeight

__all__ = [
    "SplineConv",
    "accelerate",
    "load_gguf",
    "spline_basis",
    "spline_conv",
    "spline_weighting",
    "summary",
]

# Stored files name these by their module, so that must be one that stays.
for _stored in (RootWeight, SplineConv, spline_basis, spline_conv, spline_weighting, _rebuild):
    _stored.__module__ = __name__

_allow_stored_matrices()
