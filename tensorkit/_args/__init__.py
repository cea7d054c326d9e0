"""What every function checks: arrays, types, scalars, shapes and `out`."""
