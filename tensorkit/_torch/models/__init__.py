"""What `accelerate` is made of. It has three levels, and each is right without the next.

1. Weights: `weight`, on `store` and `products`, with `formats` choosing how each is kept.
2. Layers: `dense`, `experts`, `lora`, `norms`, `attention` and `loss`, on `gradients`.
3. Known blocks: `block` is the arithmetic, and `families` says where each class keeps its parts.

Only instances change, never a class or a config. transformers is imported only for its own models.
"""
