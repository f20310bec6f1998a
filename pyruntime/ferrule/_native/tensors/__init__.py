"""The back end for whole tensors: it turns any graph into steps over strided buffers."""

from ferrule._native.tensors.variant import tensor_variant

__all__ = ["tensor_variant"]
