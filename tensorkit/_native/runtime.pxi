# The version, instruction sets and threads.

cdef extern from "targets/dispatch.h" nogil:
    const char *tk_private_available_isa(int)
    tk_status tk_private_select_isa(const char *)
    const char *tk_private_feature(int)
    bint tk_private_drop_feature()


cdef extern from "runtime/openmp.h" nogil:
    ctypedef struct tki_openmp:
        pass

    void tk_private_borrow_openmp(const tki_openmp *, int threads)
    void tk_private_return_threads()
    void tk_private_limit_threads(int)


def version():
    return tk_version()


def isa():
    return tk_isa() if tk_isa() != NULL else None


def available_isas():
    names = []
    while tk_private_available_isa(len(names)) != NULL:
        names.append(tk_private_available_isa(len(names)))
    return names


def select_isa(const char *name):
    return succeeded(tk_private_select_isa(name))


def features():
    names = []
    while tk_private_feature(len(names)) != NULL:
        names.append(tk_private_feature(len(names)))
    return names


def drop_feature():
    return tk_private_drop_feature()


def set_num_threads(int count):
    return succeeded(tk_set_num_threads(count))


def get_num_threads():
    return tk_get_num_threads()


def limit_threads(int count):
    tk_private_limit_threads(count)


cdef class OpenMPThreads:
    """Inside `with`, this thread's calls run on as many of an OpenMP runtime's as `count()` says.

    `functions` are the addresses that tki_openmp lists, or empty for our own threads.
    """

    cdef size_t[3] functions
    cdef object count

    def __init__(self, tuple functions, count):
        for index, address in enumerate(functions):
            self.functions[index] = address
        self.count = count

    def __enter__(self):
        runtime = <const tki_openmp *>self.functions if self.functions[0] else NULL
        tk_private_borrow_openmp(runtime, self.count())

    def __exit__(self, kind, error, traceback):
        tk_private_return_threads()
