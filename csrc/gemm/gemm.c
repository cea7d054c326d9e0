/* Plans one matrix product and runs it. */
#include "methods.h"

tk_status tk_private_gemm(tk_context *ctx, const tk_view *a, const tk_view *b,
                          const tki_packed_operand *packed_b, const tk_view *bias,
                          tk_activation activation, double alpha, double beta, tk_compute compute,
                          const tk_view *out) {
    TKI_TEAM(team, ctx);
    tk_prepacked part;
    if (b && tki_plan_packing_first(&part, compute, a, b, alpha, out))
        return tki_run_packing_first(team, part, a, b, bias, activation, alpha, beta, out);
    tki_gemm gemm;
    tki_gemm_plan(&gemm, team, false, a, b, packed_b, bias, activation, alpha, beta, out);
    if (gemm.is_empty) return TK_OK;
    if (tki_gains_by_gathering(&gemm)) return tki_run_gathered(&gemm, team, packed_b, bias);
    char *scratch = tki_scratch_acquire(gemm.scratch_bytes);
    if (!scratch) return TK_ERR_MEMORY;
    tki_gemm_run_once(
        &gemm, team,
        (tki_gemm_data){a->data, b ? b->data : NULL, out->data, bias ? bias->data : NULL}, scratch);
    tki_scratch_release(scratch);
    return TK_OK;
}

const char *tk_private_gemm_method(tk_context *ctx, const tk_view *a, const tk_view *b,
                                   const tki_packed_operand *packed_b, tk_compute compute,
                                   const tk_view *out, bool *cuts_depth) {
    static const char *const NAMES[] = {
        [TKI_NO_SUMS] = "no sums",
        [TKI_B_IN_PLACE] = "in place",
        [TKI_B_IN_SLICES] = "slices",
        [TKI_B_COPIED] = "copied",
        [TKI_B_PREPACKED] = "prepacked",
        [TKI_B_WIDENED] = "widened",
        [TKI_B_TRANSPOSED] = "transposed",
        [TKI_SMALL] = "small",
        [TKI_TINY] = "across",
        [TKI_STREAMED] = "streamed",
        [TKI_LONE_DOTS] = "lone dots",
        [TKI_DOTS] = "dots",
        [TKI_PREPARED] = "prepared",
    };
    TKI_TEAM(team, ctx);
    tki_gemm gemm;
    tki_gemm_plan(&gemm, team, false, a, b, packed_b, NULL, tk_activation_default(TK_IDENTITY), 1,
                  0, out);
    tk_prepacked part;
    const bool packs_first = b && tki_plan_packing_first(&part, compute, a, b, 1, out);
    *cuts_depth = !packs_first && gemm.slabs_at_once > 0;
    if (packs_first) return "packed first";
    if (!gemm.is_empty && tki_gains_by_gathering(&gemm)) return "gathered";
    return NAMES[gemm.is_empty ? TKI_NO_SUMS : gemm.method];
}
