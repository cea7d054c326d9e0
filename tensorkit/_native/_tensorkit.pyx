# cython: language_level=3, boundscheck=False, wraparound=False, auto_pickle=False, binding=False
# cython: freethreading_compatible=True
# cython: c_string_type=unicode, c_string_encoding=ascii
"""Binds the operations. Each has one entry, which releases the GIL and makes one C call.

A model makes hundreds of small calls for each token, so most entries first get the user's arguments
as they are. If those are not plain, an entry returns None with nothing written. Python then
converts and checks them, and calls it again with `is_checked` and an `out`. Entries that return a
bool give False for bad indices or pseudo-coordinates."""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_New
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.stdlib cimport llabs
from libc.string cimport memcpy, memset, strcpy

from tensorkit.capi cimport *


cdef extern from "ops/view.h" nogil:
    ctypedef struct tk_view:
        char *data
        tk_dtype type
        int rank
        int64_t shape[64]
        int64_t strides[64]


cnp.import_array()

ctypedef (int, double) activation_pair


cdef inline tk_activation activation_of(activation_pair pair) noexcept nogil:
    return tk_activation(<tk_activation_kind>pair[0], pair[1])


cdef bint succeeded(tk_status status) except -1:
    if status == TK_ERR_MEMORY:
        raise MemoryError("tensorkit could not allocate its working memory")
    return status == TK_OK


include "array_headers.pxi"
include "result_memory.pxi"
include "plain_calls.pxi"
include "runtime.pxi"
include "dlpack.pxi"
include "pointwise.pxi"
include "rows.pxi"
include "layout.pxi"
include "packed.pxi"
include "gemm.pxi"
include "attention.pxi"
include "spline.pxi"
