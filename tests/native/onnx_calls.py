"""Opens ONNX models in ONNX Runtime, which tests compare with."""

import onnxruntime


def session(content):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(content, settings)
