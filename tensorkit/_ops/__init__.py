"""The dense, pointwise, row and layout functions."""
