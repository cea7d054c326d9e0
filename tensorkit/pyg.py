"""Runs PyTorch Geometric's own `SplineConv` on tensorkit. Importing this changes nothing."""

import sys

__all__ = ["enable"]


def enable() -> None:
    """Make `torch_geometric.nn.SplineConv` and its subclasses use tensorkit on the CPU.

    Neither pyg-lib nor torch-spline-conv is needed. Where no other package provides them, PyG's
    `graclus` and `voxel_grid` start to work too. Call this before or after importing PyTorch
    Geometric, 2.6 to 2.8; a second call does nothing. The flags for these in
    `torch_geometric.typing`, such as `WITH_SPLINE`, become true, and so do the copies of them that
    the calling module has already imported.
    """
    from ._torch.splines import clusters, geometric

    geometric.install()
    clusters.install()
    names = sys._getframe(1).f_globals
    for flag in ("WITH_SPLINE", "WITH_TORCH_SPLINE_CONV", "WITH_GRACLUS", "WITH_GRID_CLUSTER"):
        if names.get(flag) is False:
            names[flag] = True
