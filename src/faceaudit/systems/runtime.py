"""The one place where onnxruntime is imported and set up."""

import os
from pathlib import Path
from typing import Any


def start_session(model: bytes | Path, device: str = "cpu") -> Any:
    """An onnxruntime session for a serialised ONNX model, on one thread: workers share cores."""
    # onnxruntime 1.29 and later reports usage to its maker unless this is set before the import.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
