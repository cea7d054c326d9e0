/* Spoils one argument of a good call at a time. */
#include <stdio.h>

#include "call.h"

static void check_status(const call *c, tk_status found, const char *mistake, const char *name,
                         tk_status wanted) {
    char text[200];
    snprintf(text, sizeof text, "%s (%s) gave status %d, not %d", mistake, name, found, wanted);
    check_call(c, found != TK_OK && (wanted == TK_OK || found == wanted), text);
}

/* The call said why it failed, and more than its status does. */
static void check_message(const call *c, tk_status status, const char *mistake, const char *name) {
    const char *message = tk_last_error();
    char text[400];
    snprintf(text, sizeof text, "%s (%s) left the message '%s'", mistake, name, message);
    check_call(c,
               !strstr(message, "tk_set_num_threads") && !strstr(message, tk_status_string(status)),
               text);
}

/* Makes the call with `size` bytes at `target` replaced. */
static void try_with(call *c, workspace *w, void *target, const void *replacement, size_t size,
                     const char *mistake, const char *name, tk_status wanted) {
    char original[8];
    memcpy(original, target, size);
    memcpy(target, replacement, size);
    tk_set_num_threads(0); /* a failure that this one must replace */
    tk_status found = c->operation->run(c, NULL);
    memcpy(target, original, size);
    check_status(c, found, mistake, name, wanted);
    check_message(c, found, mistake, name);
    if (!check_untouched(c, w, mistake)) place_arrays(c, w, ~0u);
}

static void try_address(call *c, workspace *w, array *a, uintptr_t address, const char *mistake,
                        tk_status wanted) {
    void *pointer = (void *)address;
    try_with(c, w, &a->data, &pointer, sizeof pointer, mistake, a->name, wanted);
}

static void try_overlaps(call *c, workspace *w, array *out, const array *other) {
    const uintptr_t size = size_of(out->element), start = (uintptr_t)other->data;
    try_address(c, w, out, (start + other->bytes - 1) & -size, "starting on another array's end",
                TK_ERR_OVERLAP);
    try_address(c, w, out, (start & -size) - out->bytes + size, "ending on another array's start",
                TK_ERR_OVERLAP);
    if (!(out->flags & IN_PLACE))
        try_address(c, w, out, start & -size, "sharing another array's start", TK_ERR_OVERLAP);
}

static void spoil_array(call *c, workspace *w, array *a) {
    const int size = size_of(a->element);
    if (!(a->flags & OPTIONAL_ARRAY)) try_address(c, w, a, 0, "NULL", TK_ERR_ARGUMENT);
    if (size > 1)
        try_address(c, w, a, (uintptr_t)a->data - size / 2, "misalignment", TK_ERR_ARGUMENT);
    for (int i = 0; i < a->num_bad_values; i++) {
        int64_t at = i % 2 ? a->count - 1 : draw(c->source, a->count);
        _Alignas(8) char encoded[8];
        encode(a->element, round_to(a->element, a->bad_values[i]), encoded);
        try_with(c, w, (char *)a->data + at * size, encoded, size, "a bad element", a->name,
                 a->bad_value_status);
    }
    for (array *other = c->arrays; a->flags & OUTPUT && other < c->arrays + MAX_ARRAYS; other++)
        if (other != a && other->count > 0 && !(other->flags & COPIED))
            try_overlaps(c, w, a, other);
}

void check_mistakes(call *c, workspace *w) {
    place_arrays(c, w, ~0u);
    for (const mistake *m = c->mistakes; m < c->mistakes + c->num_mistakes; m++)
        try_with(c, w, m->argument, &m->bits, sizeof m->bits, m->name, "argument", m->status);
    for (array *a = c->arrays; a < c->arrays + MAX_ARRAYS; a++)
        if (a->count > 0) spoil_array(c, w, a);
    /* Each error came from its mistake alone, since the call is good without them. */
    if (check_call(c, c->operation->run(c, NULL) == TK_OK, "a good call was refused"))
        check_results(c, w);
}
