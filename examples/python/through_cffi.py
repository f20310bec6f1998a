"""The C ABI from Python. For everyday use, `ferrule.load("net.pt2")(x)` does the same."""

import numpy as np

from ferrule.capi import ffi, lib


def check(status: int) -> None:
    if status != lib.FERRULE_OK:
        raise RuntimeError(ffi.string(lib.ferrule_error_message()).decode())


x = np.array([[1, 2, 3], [4, 5, 6]], np.float32)
y = np.empty((2, 2), np.float32)
net, arrays = ffi.new("ferrule_model *"), ffi.new("ferrule_array[2]")
for index, array in enumerate((x, y)):
    data = ffi.from_buffer(array)
    check(lib.ferrule_array_init(arrays + index, data, lib.FERRULE_REAL32, 2, array.shape))

check(lib.ferrule_model_load(b"net.pt2", ffi.NULL, net))
check(lib.ferrule_model_forward(net[0], arrays, 1, arrays + 1, 1))
check(lib.ferrule_model_release(net))
for row in y:
    print(*row)
