/* Orders a graph's edges by owner, with a counting sort. A task takes a bucket of owners. */
#include "graph.h"

/* Dealing the edges to their buckets is two more passes over them, which few threads do not repay.
 */
enum { BUCKETS_PER_THREAD = 2, MAX_BUCKETS = 256, THREADS_TO_DEAL = 4 };

typedef struct {
    const int32_t *owners;
    int64_t edges, nodes, buckets;
    int bucket_shift;
    atomic_bool is_shuffled;
    tki_edge_order *order;
    /* The edges are cut into as many parts as there are buckets. For each part and bucket, this has
     * how many edges they share, and then where those go in `dealt`. */
    int64_t *places, *dealt;
    int64_t most_edges[MAX_BUCKETS];
} order_job;

static void look_for_falls(void *argument, int64_t part, tki_arena scratch) {
    order_job *job = argument;
    const tki_range edges = tki_part(job->edges, job->buckets, part);
    int32_t falls = 0;
    (void)scratch;
    for (int64_t i = tki_max(edges.first, 1); i < edges.end; i++)
        falls |= job->owners[i] < job->owners[i - 1];
    if (falls) atomic_store(&job->is_shuffled, true);
}

static void count_part(void *argument, int64_t part, tki_arena scratch) {
    const order_job *job = argument;
    int64_t *counts = memset(job->places + part * job->buckets, 0, job->buckets * sizeof *counts);
    const int shift = job->bucket_shift;
    (void)scratch;
    TKI_FOR (edge, tki_part(job->edges, job->buckets, part)) counts[job->owners[edge] >> shift]++;
}

/* Leaves each place at the end of its edges. */
static void deal_part(void *argument, int64_t part, tki_arena scratch) {
    const order_job *job = argument;
    int64_t *places = job->places + part * job->buckets;
    const int shift = job->bucket_shift;
    (void)scratch;
    TKI_FOR (edge, tki_part(job->edges, job->buckets, part))
        job->dealt[places[job->owners[edge] >> shift]++] = edge;
}

static void deal_to_buckets(tki_team *team, int threads, order_job *job) {
    tki_run_pass(team, tki_without_scratch(threads), job->buckets, count_part, job);
    for (int64_t bucket = 0, total = 0; bucket < job->buckets; bucket++)
        for (int64_t part = 0; part < job->buckets; part++) {
            int64_t *place = &job->places[part * job->buckets + bucket];
            total += *place;
            *place = total - *place;
        }
    tki_run_pass(team, tki_without_scratch(threads), job->buckets, deal_part, job);
}

/* Where the bucket's edges start in the order. `bucket` may be one past the last. */
static int64_t start_of_bucket(const order_job *job, int64_t bucket) {
    if (bucket == 0 || bucket == job->buckets) return bucket ? job->edges : 0;
    if (job->dealt) return job->places[(job->buckets - 1) * job->buckets + bucket - 1];
    int64_t low = 0;
    for (int64_t high = job->edges; low < high;) {
        const int64_t middle = low + (high - low) / 2;
        if (job->owners[middle] >> job->bucket_shift < bucket)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void order_bucket(void *argument, int64_t bucket, tki_arena scratch) {
    order_job *job = argument;
    const tki_range nodes = {bucket << job->bucket_shift,
                             tki_min((bucket + 1) << job->bucket_shift, job->nodes)};
    const tki_range edges = {start_of_bucket(job, bucket), start_of_bucket(job, bucket + 1)};
    const int32_t *owners = job->owners;
    const int64_t *dealt = job->dealt;
    int64_t *ends = job->order->starts + 1, *sorted = job->order->edges;
    int64_t start = edges.first, most = 0;
    (void)scratch;
    memset(ends + nodes.first, 0, tki_length(nodes) * sizeof *ends);
    if (!sorted) {
        TKI_FOR (edge, edges) ends[owners[edge]] = edge + 1;
        TKI_FOR (node, nodes) {
            ends[node] = tki_max(ends[node], start);
            most = tki_max(most, ends[node] - start);
            start = ends[node];
        }
    } else {
        TKI_FOR (at, edges) ends[owners[dealt ? dealt[at] : at]]++;
        TKI_FOR (node, nodes) {
            const int64_t count = ends[node];
            most = tki_max(most, count);
            ends[node] = start, start += count;
        }
        TKI_FOR (at, edges) {
            const int64_t edge = dealt ? dealt[at] : at;
            sorted[ends[owners[edge]]++] = edge;
        }
    }
    job->most_edges[bucket] = most;
}

static void cut_into_buckets(order_job *job, int threads) {
    const int64_t most = threads == 1 ? 1 : tki_min(BUCKETS_PER_THREAD * threads, MAX_BUCKETS);
    for (job->bucket_shift = 0; most << job->bucket_shift < job->nodes;) job->bucket_shift++;
    job->buckets = tki_max(tki_ceil_div(job->nodes, (int64_t)1 << job->bucket_shift), 1);
}

const tki_edge_order *tki_edge_order_of(tki_team *team, const tk_spline_graph *graph,
                                        const tki_graph_side *side) {
    const tki_edge_order *kept = tki_part_of(side, TKI_EDGE_ORDER);
    if (kept) return kept;
    order_job job = {side->owners, graph->num_edges, side->nodes};
    int threads = tki_threads_for(team, TKI_TIME.graph_edge * (double)(job.edges + job.nodes));
    cut_into_buckets(&job, threads);
    tki_run_pass(team, tki_without_scratch(threads), job.buckets, look_for_falls, &job);
    const bool is_shuffled = atomic_load(&job.is_shuffled);
    if (is_shuffled && threads < THREADS_TO_DEAL) cut_into_buckets(&job, threads = 1);

    const int64_t words = job.nodes + 1 + (is_shuffled ? job.edges : 0);
    tki_edge_order *order = job.order = (void *)tki_allocate((int64_t)sizeof *order + words * 8);
    if (!order) return NULL;
    order->edges = is_shuffled ? order->starts + job.nodes + 1 : NULL;
    order->most_edges = order->starts[0] = 0;
    if (is_shuffled && job.buckets > 1) {
        const int64_t places = job.buckets * job.buckets;
        if (!(job.places = (void *)tki_scratch_acquire((places + job.edges) * 8))) {
            tki_free(order);
            return NULL;
        }
        job.dealt = job.places + places;
        deal_to_buckets(team, threads, &job);
    }
    tki_run_pass(team, tki_without_scratch(threads), job.buckets, order_bucket, &job);
    if (job.places) tki_scratch_release((char *)job.places);
    for (int64_t bucket = 0; bucket < job.buckets; bucket++)
        order->most_edges = tki_max(order->most_edges, job.most_edges[bucket]);
    return tki_keep_part(side, TKI_EDGE_ORDER, order, tki_allocated_bytes(order));
}
