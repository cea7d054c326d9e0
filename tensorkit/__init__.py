"""Hand-written C kernels for NumPy arrays: dense layers and SplineCNN, without a framework."""

import contextlib as _contextlib

from . import _signatures
from ._args.formats import FORMATS
from ._native import _tensorkit
from ._ops.attention import AttentionGrads, attention, attention_backward
from ._ops.dims import Dims
from ._ops.gemm import gemm
from ._ops.layout import broadcast_shapes, broadcast_to, pack, transpose, unpack
from ._ops.pack_enumerator import PackEnumerator
from ._ops.pointwise import activation, activation_backward, elementwise
from ._ops.prepack import PrepackedMatrix, prepack, prepack_blocks
from ._ops.quantize import dequantize, quantize
from ._ops.rotary import rotary
from ._ops.row_gradients import (
    LayerNormGrads,
    RMSNormGrads,
    cross_entropy,
    layer_norm_backward,
    rms_norm_backward,
    softmax_backward,
)
from ._ops.rows import layer_norm, rms_norm, softmax
from ._ops.top_k import top_k
from ._runtime import get_include, get_library_dir, get_num_threads, runtime_info, set_num_threads
from ._spline.basis import spline_basis, spline_basis_backward
from ._spline.conv import SplineConvGrads, spline_conv, spline_conv_backward
from ._spline.graph import SplineGraph
from ._spline.weighting import spline_weighting, spline_weighting_backward
from .errors import ArgumentError, BoundsError, DTypeError, ShapeError, TensorkitError

# threadpoolctl is optional, and before 3.2 has no way to register a library.
with _contextlib.suppress(ImportError, AttributeError):
    from . import _threadpoolctl  # noqa: F401

__version__: str = _tensorkit.version()

__all__ = [
    "FORMATS",
    "ArgumentError",
    "AttentionGrads",
    "BoundsError",
    "DTypeError",
    "Dims",
    "LayerNormGrads",
    "PackEnumerator",
    "PrepackedMatrix",
    "RMSNormGrads",
    "ShapeError",
    "SplineConvGrads",
    "SplineGraph",
    "TensorkitError",
    "activation",
    "activation_backward",
    "attention",
    "attention_backward",
    "broadcast_shapes",
    "broadcast_to",
    "cross_entropy",
    "dequantize",
    "elementwise",
    "gemm",
    "get_include",
    "get_library_dir",
    "get_num_threads",
    "layer_norm",
    "layer_norm_backward",
    "pack",
    "prepack",
    "prepack_blocks",
    "quantize",
    "rms_norm",
    "rms_norm_backward",
    "rotary",
    "runtime_info",
    "set_num_threads",
    "softmax",
    "softmax_backward",
    "spline_basis",
    "spline_basis_backward",
    "spline_conv",
    "spline_conv_backward",
    "spline_weighting",
    "spline_weighting_backward",
    "top_k",
    "transpose",
    "unpack",
]

_signatures.hide_annotations(globals()[name] for name in __all__)
