"""Files that appear whole or not at all, and safetensors without torch."""

from port.files.atomic import check_writable, check_writable_folder, growing, replacing, replacing_folder
from port.files.pointers import refuse_lfs_pointer
from port.io.tensors import TensorWriter, read_metadata, read_tensors, write_tensors

__all__ = [
    "TensorWriter",
    "check_writable",
    "check_writable_folder",
    "growing",
    "read_metadata",
    "read_tensors",
    "refuse_lfs_pointer",
    "replacing",
    "replacing_folder",
    "write_tensors",
]
