/* Causal self-attention on 4-bit weights: a whole prompt at once, and then its last token alone. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensorkit.h>

enum { TOKENS = 12, HEADS = 4, HEAD_WIDTH = 16, WIDTH = HEADS * HEAD_WIDTH, QKV = 3 * WIDTH };

static float x[TOKENS][WIDTH], weights[QKV][WIDTH];
static float cache[TOKENS][QKV]; /* each token's queries, keys and values, side by side */

static void check(tk_status status) {
    if (status == TK_OK) return;
    fprintf(stderr, "%s\n", tk_last_error());
    exit(1);
}

/* A row holds its heads side by side, so a head's stride is its width. */
static tk_input_heads heads_at(const float *first) {
    const tk_input_heads heads = {first, TK_F32, QKV, HEAD_WIDTH, 0};
    return heads;
}

/* Runs `count` tokens from `first` on. The cache holds those before them. */
static void attend(const tk_prepacked *projection, int first, int count, float *out) {
    const tk_output_heads result = {out, TK_F32, WIDTH, HEAD_WIDTH, 0};
    tk_attention_options options;
    memset(&options, 0, sizeof options);
    options.causal = 1;
    check(tk_gemm_prepacked(NULL, TK_NO_TRANS, count, 1, x[first], TK_F32, WIDTH, projection, 0,
                            cache[first], TK_F32, QKV, NULL, tk_activation_default(TK_IDENTITY)));
    check(tk_attention(NULL, 1, HEADS, HEADS, count, first + count, HEAD_WIDTH, HEAD_WIDTH, 0.25,
                       heads_at(cache[first]), heads_at(cache[0] + WIDTH),
                       heads_at(cache[0] + 2 * WIDTH), &options, result));
}

int main(void) {
    static float prompt[TOKENS][WIDTH], last[WIDTH];
    for (int column = 0; column < WIDTH; column++) {
        for (int row = 0; row < TOKENS; row++) x[row][column] = (float)(rand() % 201 - 100) / 100;
        for (int row = 0; row < QKV; row++)
            weights[row][column] = (float)(rand() % 201 - 100) / 800;
    }

    /* Blocks from a GGUF file go through tk_prepack_blocks instead. */
    tk_prepacked *projection;
    check(tk_prepack_quantized(NULL, TK_Q4_0, TK_COMPUTE_INT8, TK_TRANS, WIDTH, QKV, weights,
                               TK_F32, WIDTH, &projection));
    printf("%d bytes of weights in %d\n", (int)sizeof weights, (int)tk_prepacked_bytes(projection));

    attend(projection, 0, TOKENS, prompt[0]);
    attend(projection, TOKENS - 1, 1, last);
    tk_prepacked_destroy(projection);

    const int differs = memcmp(prompt[TOKENS - 1], last, sizeof last) != 0;
    printf("the last token alone gives %s bits\n", differs ? "other" : "the same");
    return differs;
}
