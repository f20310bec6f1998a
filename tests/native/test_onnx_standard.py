"""The cases that come with the ONNX standard: each is right, or refused with a reason."""

import re

import numpy as np
import pytest
from onnx import numpy_helper

from ferrule._native.errors import NotLowerable
from native.onnx_calls import program_of

#: Noise has other tests. An extent of 0 is read as one that varies. In the last case the standard's
#: numbers differ from ONNX Runtime's, which are ours.
LEFT_OUT = "bernoulli|random|training_dropout|_empty|large_count_include_pad_is_1_ceil_mode_is_True"
#: No case of these is refused.
WHOLE = "test_(conv_|convtranspose|lstm|gru|rnn|simple_rnn|averagepool|slice|gather|layer_norm)"


def inputs_of(case):
    """Axes, shapes and the like become constants, as exporters write them."""
    given = {}
    for place, (declared, x) in enumerate(zip(case.model.graph.input, case.data_sets[0][0])):
        x = np.asarray(x)
        if (place and x.ndim < 2 and x.dtype.kind in "ib") or declared.name == "scales":
            case.model.graph.initializer.append(numpy_helper.from_array(x, declared.name))
        else:
            given[declared.name] = x
    return given


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_the_graph_gives_the_standards_numbers():
    from onnx.backend.test.case.node import collect_testcases

    passed, refused = 0, []
    for case in collect_testcases(None):
        inputs, outputs = case.data_sets[0]
        are_arrays = all(isinstance(x, (np.ndarray, np.generic)) for x in (*inputs, *outputs))
        if not are_arrays or re.search(LEFT_OUT, case.name):
            continue
        given = inputs_of(case)
        try:
            program = program_of(case.model)
        except NotLowerable as reason:
            refused += [] if re.search("float16|uint64", str(reason)) else [case.name]
            continue
        for (key, found), expected in zip(program.evaluate(given).items(), outputs):
            found = found.astype(program.narrow_results.get(key, found.dtype))
            np.testing.assert_allclose(found, expected, 1e-3, 1e-5, err_msg=case.name, strict=True)
        passed += 1
    assert passed > 1400
    assert not [name for name in refused if re.match(WHOLE, name)]
