# NumPy neither gives nor takes bfloat16 through DLPack, so such arrays cross as 16-bit integers.
# To change their label here takes far less time than a view in torch.

from cpython.pycapsule cimport PyCapsule_GetPointer

ctypedef struct dlpack_header:  # the start of a DLTensor
    void *data
    int32_t device_type, device_id, rank
    uint8_t type_code

cdef enum:
    DLPACK_INT = 0
    DLPACK_BFLOAT = 4


def relabelled(capsule, bint as_bfloat16, /):
    """A capsule of 16-bit elements, now as bfloat16 or as int16."""
    header = <dlpack_header *>PyCapsule_GetPointer(capsule, b"dltensor")
    header.type_code = DLPACK_BFLOAT if as_bfloat16 else DLPACK_INT
    return capsule
