"""SplineCNN in torch.

Each operator has a kernel and a "fake" that gives torch.compile its results' shapes. Backward
passes are operators too, so that they can be traced. Saved programs name the operators' schemas,
so those never change. One with a list is spelt out, since torch 2.6 cannot infer it.
"""
