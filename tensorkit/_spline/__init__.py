"""The spline basis, weighting, graphs and convolution."""
