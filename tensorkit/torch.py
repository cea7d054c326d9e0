"""SplineCNN for PyTorch on the CPU, in place of `torch_spline_conv` and PyTorch Geometric's layer.

Everything here shares memory with its tensors, has first derivatives, and runs under
`torch.compile` and `torch.jit.script`. Tensors may be float32, float64, float16 or bfloat16.
"""

from ._torch.splines.functions import spline_basis, spline_conv, spline_weighting
from ._torch.splines.layer import SplineConv
from ._torch.splines.lazy_weights import RootWeight

__all__ = ["SplineConv", "spline_basis", "spline_conv", "spline_weighting"]

# Stored files name these by their module, so that must be one that stays.
for _stored in (RootWeight, SplineConv, spline_basis, spline_conv, spline_weighting):
    _stored.__module__ = __name__
