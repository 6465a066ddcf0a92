"""Files that appear whole or not at all and never replace an input, and safetensors without torch."""

from port.io.atomic import check_writable, claim_outputs, growing, replacing, write_text
from port.io.folders import check_writable_folder, replacing_folder
from port.io.guard import check_input, note_input
from port.io.tensors import TensorWriter, read_metadata, read_tensors, write_tensors

__all__ = [
    "TensorWriter",
    "check_input",
    "check_writable",
    "check_writable_folder",
    "claim_outputs",
    "growing",
    "note_input",
    "read_metadata",
    "read_tensors",
    "replacing",
    "replacing_folder",
    "write_tensors",
    "write_text",
]
