"""The front end for ONNX. It needs the `onnx` package, and imports no torch."""

_SIGNS = ("NOT_IMPLEMENTED", "does not support double", "No Op registered for Erfc")


def is_beyond_runtime(error: BaseException) -> bool:
    """Whether ONNX Runtime fails for want of an operator that the native engine may have."""
    return any(sign in f"{error} {error.__cause__}" for sign in _SIGNS)
