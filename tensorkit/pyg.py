"""Runs PyTorch Geometric's own `SplineConv` on tensorkit. Importing this changes nothing."""

import sys

__all__ = ["enable"]


def enable() -> None:
    """Make `torch_geometric.nn.SplineConv` and its subclasses use tensorkit on the CPU.

    Neither pyg-lib nor torch-spline-conv is needed. Call this before or after importing PyTorch
    Geometric, 2.6 to 2.8; a second call does nothing. `torch_geometric.typing.WITH_SPLINE` becomes
    true, and so does a copy of it that the calling module has already imported.
    """
    from ._torch.splines.geometric import install

    install()
    names = sys._getframe(1).f_globals
    for flag in ("WITH_SPLINE", "WITH_TORCH_SPLINE_CONV"):
        if names.get(flag) is False:
            names[flag] = True
