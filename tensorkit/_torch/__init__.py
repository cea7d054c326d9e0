"""What `tensorkit.torch` is built from."""
