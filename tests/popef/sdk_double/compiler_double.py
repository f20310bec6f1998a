"""Makes the files that the doubles of `popef` and `model_runtime` take."""

import pickle

import popef


class _Explosive:
    def __reduce__(self):
        return exec, ("raise SystemExit('the poptorch blob was unpickled')",)


def compile_file(path, code, inputs, outputs, iterations=1, replicas=1, opaque=(), **settings):
    """`inputs` and `outputs` give the type and shape of one micro-batch, in order.

    As in PopART, the file lists the outputs by their generated names, not in the order of return.
    """

    def anchor(name, kind, dtype, shape, program=5):
        shape = [replicas] * (replicas > 1) + list(shape)
        return dict(name=name, type=kind, dtype=dtype, shape=shape, programs=[program])

    names = ["input", *(f"input/{number}" for number in range(1, len(inputs)))]
    returned = settings.pop("returned", [f"Op:0/{number}" for number in range(len(outputs))])
    anchors = [
        *reversed([anchor(name, "INPUT", *port) for name, port in zip(names, inputs)]),
        *(anchor(name, "OUTPUT", *port) for name, port in sorted(zip(returned, outputs))),
        anchor("weight", "INPUT", "F32", [2], program=0),
    ]
    if settings.pop("saves_weights", True):
        anchors.append(anchor("weight", "OUTPUT", "F32", [2], program=7))
    settings = {"inference": True, "final": False, "counts_iterations": False, **settings}
    schedule = dict(iterations=iterations, replicas=replicas, returned=returned, **settings)
    blobs = [
        dict(kind="executable", name="1234", data=popef._pack(code.encode())),
        dict(kind="metadata", executable="1234", anchors=anchors, **schedule),
        dict(kind="tensor", name="weight", dtype="F32", shape=[2], values=[1, 2]),
    ]
    for name, data in {"poptorch": pickle.dumps(_Explosive()), **dict(opaque)}.items():
        blobs.append(dict(kind="opaque", name=name, executable="1234", data=popef._pack(data)))
    popef._store(path, blobs)
    return path
