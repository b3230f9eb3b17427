"""Where a system's networks get their onnxruntime sessions."""

from faceaudit.compute.devices import start_session

__all__ = ["start_session"]
