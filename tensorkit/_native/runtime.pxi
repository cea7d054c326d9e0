# The version, instruction sets and threads.

cdef extern from "targets/dispatch.h" nogil:
    const char *tk_private_available_isa(int)
    tk_status tk_private_select_isa(const char *)
    const char *tk_private_feature()
    bint tk_private_drop_feature()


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
    return [] if tk_private_feature() == NULL else [tk_private_feature()]


def drop_feature():
    return tk_private_drop_feature()


def set_num_threads(int count):
    return succeeded(tk_set_num_threads(count))


def get_num_threads():
    return tk_get_num_threads()
