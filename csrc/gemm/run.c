/* Runs a planned matrix product. */
#include <stddef.h>

#include "methods.h"

void tki_gemm_run_once(tki_gemm *g, tki_team *team, tki_gemm_data data, char *scratch) {
    g->a.data = (char *)(g->swaps_operands ? data.b : data.a);
    g->b.data = (char *)(g->swaps_operands ? data.a : data.b);
    g->c.data = data.c;
    g->bias.data = (char *)data.bias;
    g->scratch = scratch;
    tki_place_workers(&g->workers, scratch);
    if (g->method == TKI_PREPARED)
        tki_run_prepared(g, team);
    else if (g->method == TKI_SMALL)
        tki_run_small(g, team);
    else if (g->method == TKI_TINY)
        tki_run_across(g, team);
    else if (g->method == TKI_LONE_DOTS)
        tki_run_lone_dots(g, team);
    else
        tki_run_pieces(g, team);
}

void tki_gemm_run(const tki_gemm *plan, tki_team *team, tki_gemm_data data, char *scratch) {
    if (plan->is_empty) return;
    tki_gemm g;
    memcpy(&g, plan, offsetof(tki_gemm, batch) + plan->batch_rank * sizeof *plan->batch);
    tki_gemm_run_once(&g, team, data, scratch);
}
