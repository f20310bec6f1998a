"""Whether a model treats every row of a batch alike and alone, so that a batch may be split.

`proof` establishes it for TorchScript. `probe` can only refute it, but works on any function.
"""
