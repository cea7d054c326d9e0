# Quantised formats. Blocks are a matrix of uint8 with contiguous rows.

cdef extern from "gemm/quantize.h" nogil:
    ctypedef struct tki_format:
        const char *name
        int weights
        int bytes
        float lowest
        float highest

    const tki_format *tk_private_format(tk_format)
    tk_status tk_private_quantize(tk_context *, tk_format, const tk_view *x, const tk_view *blocks)
    tk_status tk_private_dequantize(
        tk_context *, tk_format, const tk_view *blocks, const tk_view *out)


def formats():
    """Each one's tk_format, name, weights and bytes in a block, and lowest and highest value."""
    cdef int number = TK_UNQUANTIZED + 1
    found = []
    while tk_private_format(<tk_format>number) != NULL:
        f = tk_private_format(<tk_format>number)
        found.append((number, f.name, f.weights, f.bytes, f.lowest, f.highest))
        number += 1
    return found


def quantize(int format, cnp.ndarray x, cnp.ndarray blocks, /):
    """False for a value out of range."""
    cdef tk_view[2] views
    source, result = view_of(views, x), view_of(views + 1, blocks)
    with nogil:
        status = tk_private_quantize(NULL, <tk_format>format, source, result)
    return succeeded(status)


def dequantize(int format, cnp.ndarray blocks, cnp.ndarray out, /):
    cdef tk_view[2] views
    source, result = view_of(views, blocks), view_of(views + 1, out)
    with nogil:
        status = tk_private_dequantize(NULL, <tk_format>format, source, result)
    succeeded(status)
