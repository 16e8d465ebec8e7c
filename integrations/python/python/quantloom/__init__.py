"""GGUF weights that stay quantised, for PyTorch and NumPy.

`quantloom.nn` has modules for PyTorch. Nothing else imports it unless it is given a tensor or a device.
"""

from ._devices import check_ids, host_device
from ._model import Model, load
from ._operations import dequantize, embedding, gated_linear, linear
from ._weight import Weight

__all__ = ["Model", "Weight", "check_ids", "dequantize", "embedding", "gated_linear", "host_device", "linear", "load"]
