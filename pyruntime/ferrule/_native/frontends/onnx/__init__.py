"""The front end for ONNX. It needs the `onnx` package, and imports no torch."""

#: The signed dtypes in which results of these unsigned ones come.
WIDENED = {"uint16": "int32", "uint32": "int64"}
WRONG_POOLING = "ONNX Runtime pads a dilated pooling too little for auto_pad=SAME"

_SIGNS = (
    *("NOT_IMPLEMENTED", "does not support double", "No Op registered for Erfc", WRONG_POOLING),
    *("Dilation not supported", "Batchwise recurrent"),
    *("ValidateOpsetForDomain", "Unsupported model IR version"),
)


def is_beyond_runtime(error: BaseException) -> bool:
    """Whether ONNX Runtime fails for want of something that the native engine may have."""
    return any(sign in f"{error} {error.__cause__}" for sign in _SIGNS)
