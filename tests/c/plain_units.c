/* The plain form of the matrix units, as functions that a test can call. */
#define PLAIN_TILES_ARE_PERMITTED true
#include <simd/plain_matrix_units.h>

void begin(int rows_of_b) {
    uint8_t shapes[64] = {1, [16] = 64, [18] = 64, [20] = 64, [48] = 16, 16, (uint8_t)rows_of_b};
    plain_configure(shapes);
}

void tdpbf16ps(float *c, const void *a, const void *b) {
    plain_load(0, c, 64), plain_load(1, a, 64), plain_load(2, b, 64);
    plain_tdpbf16ps(0, 1, 2);
    plain_store(0, c, 64);
    plain_release();
}

void vdpbf16ps(float *c, const char *a, const char *b) {
    for (int row = 0; row < 16; row++) plain_vdpbf16ps(c + 16 * row, a + 64 * row, b + 64 * row);
}
