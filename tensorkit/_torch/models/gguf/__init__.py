"""What `load_gguf` is made of.

`file` reads, `settings` makes the config, and `filling` gives the model its weights.
"""
