# The public C API for Cython: `from tensorkit.capi cimport tk_gemm`. tensorkit.h documents it.
from libc.stdint cimport int64_t, uint8_t


cdef extern from "tensorkit.h" nogil:
    const char *TENSORKIT_VERSION
    enum: TK_MAX_RANK

    ctypedef enum tk_status:
        TK_OK
        TK_ERR_SHAPE
        TK_ERR_DTYPE
        TK_ERR_ARGUMENT
        TK_ERR_BOUNDS
        TK_ERR_OVERLAP
        TK_ERR_MEMORY

    ctypedef enum tk_dtype:
        TK_F32
        TK_F64
        TK_F16
        TK_BF16

    ctypedef enum tk_index_type:
        TK_I32
        TK_I64

    ctypedef enum tk_trans:
        TK_NO_TRANS
        TK_TRANS

    ctypedef enum tk_op:
        TK_ADD
        TK_SUB
        TK_MUL
        TK_DIV
        TK_MIN
        TK_MAX

    ctypedef enum tk_aggregation:
        TK_AGGR_MEAN
        TK_AGGR_ADD
        TK_AGGR_MAX

    ctypedef enum tk_activation_kind:
        TK_IDENTITY
        TK_RELU
        TK_RELU6
        TK_LEAKY_RELU
        TK_ELU
        TK_SIGMOID
        TK_TANH
        TK_SOFTSIGN
        TK_SOFTPLUS
        TK_SILU
        TK_GELU
        TK_GELU_TANH

    ctypedef struct tk_activation:
        tk_activation_kind kind
        double parameter

    tk_activation tk_activation_default(tk_activation_kind kind)

    ctypedef struct tk_context

    tk_status tk_context_create(int num_threads, tk_context **ctx)
    ctypedef void tk_thread_body(void *argument, int index) noexcept nogil
    ctypedef void tk_parallel_for(
        void *host, int count, tk_thread_body *body, void *argument) noexcept nogil
    tk_status tk_context_create_hosted(
        int num_threads, tk_parallel_for *parallel_for, void *host, tk_context **ctx)
    void tk_context_destroy(tk_context *ctx)
    tk_status tk_set_num_threads(int num_threads)
    int tk_get_num_threads()
    const char *tk_version()
    const char *tk_isa()
    const char *tk_status_string(tk_status status)
    const char *tk_last_error()
    ctypedef enum tk_compute:
        TK_COMPUTE_INT8
        TK_COMPUTE_FLOAT32
        TK_COMPUTE_BFLOAT16X6
        TK_COMPUTE_BFLOAT16X3
        TK_COMPUTE_BFLOAT16
        TK_COMPUTE_DEFAULT

    tk_status tk_gemm(
        tk_context *ctx, tk_trans trans_a, tk_trans trans_b, int64_t m, int64_t n, int64_t k,
        double alpha, const void *a, tk_dtype type_a, int64_t lda, const void *b, tk_dtype type_b,
        int64_t ldb, double beta, void *c, tk_dtype type_c, int64_t ldc, const void *bias,
        tk_activation activation)
    tk_status tk_gemm_with(
        tk_context *ctx, tk_compute compute, tk_trans trans_a, tk_trans trans_b, int64_t batch,
        int64_t m, int64_t n, int64_t k, double alpha, const void *a, tk_dtype type_a, int64_t lda,
        int64_t batch_stride_a, const void *b, tk_dtype type_b, int64_t ldb,
        int64_t batch_stride_b, double beta, void *c, tk_dtype type_c, int64_t ldc,
        int64_t batch_stride_c, const void *bias, tk_dtype type_bias, tk_activation activation)
    tk_status tk_gemm_batched(
        tk_context *ctx, tk_trans trans_a, tk_trans trans_b, int64_t batch, int64_t m, int64_t n,
        int64_t k, double alpha, const void *a, tk_dtype type_a, int64_t lda,
        int64_t batch_stride_a, const void *b, tk_dtype type_b, int64_t ldb, int64_t batch_stride_b,
        double beta, void *c, tk_dtype type_c, int64_t ldc, int64_t batch_stride_c,
        const void *bias, tk_dtype type_bias, tk_activation activation)

    ctypedef struct tk_prepacked

    tk_status tk_prepack(
        tk_context *ctx, tk_trans trans_b, int64_t k, int64_t n, const void *b, tk_dtype type_b,
        int64_t ldb, tk_dtype type_packed, tk_prepacked **packed)
    tk_status tk_prepack_with(
        tk_context *ctx, tk_compute compute, tk_trans trans_b, int64_t k, int64_t n, const void *b,
        tk_dtype type_b, int64_t ldb, tk_dtype type_packed, tk_prepacked **packed)
    void tk_prepacked_destroy(tk_prepacked *packed)
    tk_status tk_gemm_prepacked(
        tk_context *ctx, tk_trans trans_a, int64_t m, double alpha, const void *a, tk_dtype type_a,
        int64_t lda, const tk_prepacked *b, double beta, void *c, tk_dtype type_c, int64_t ldc,
        const void *bias, tk_activation activation)
    tk_status tk_gemm_prepacked_transposed(
        tk_context *ctx, tk_trans trans_a, int64_t m, double alpha, const void *a, tk_dtype type_a,
        int64_t lda, const tk_prepacked *b, double beta, void *c, tk_dtype type_c, int64_t ldc,
        const void *bias, tk_activation activation)
    tk_status tk_prepacked_take(
        tk_context *ctx, const tk_prepacked *b, int64_t count, const void *columns,
        tk_index_type type_index, void *y, tk_dtype type_y, int64_t stride_y)

    ctypedef enum tk_format:
        TK_UNQUANTIZED
        TK_Q8_0
        TK_Q5_0
        TK_Q4_0
        TK_Q6_K
        TK_Q4_K
        TK_Q4_1
        TK_Q5_1
        TK_Q2_K
        TK_Q3_K
        TK_Q5_K
        TK_IQ4_NL
        TK_IQ4_XS
        TK_MXFP4

    int tk_block_weights(tk_format format)
    int tk_block_bytes(tk_format format)
    tk_status tk_quantize(
        tk_context *ctx, tk_format format, int64_t m, int64_t k, const void *x, tk_dtype type_x,
        int64_t stride_x, void *blocks, int64_t stride_blocks)
    tk_status tk_dequantize(
        tk_context *ctx, tk_format format, int64_t m, int64_t k, const void *blocks,
        int64_t stride_blocks, void *y, tk_dtype type_y, int64_t stride_y)
    tk_status tk_prepack_blocks(
        tk_context *ctx, tk_format format, tk_compute compute, int64_t k, int64_t n,
        const void *blocks, int64_t stride_blocks, tk_prepacked **packed)
    tk_status tk_prepack_quantized(
        tk_context *ctx, tk_format format, tk_compute compute, tk_trans trans_b, int64_t k,
        int64_t n, const void *b, tk_dtype type_b, int64_t ldb, tk_prepacked **packed)
    int64_t tk_prepacked_rows(const tk_prepacked *packed)
    int64_t tk_prepacked_columns(const tk_prepacked *packed)
    tk_dtype tk_prepacked_type(const tk_prepacked *packed)
    tk_format tk_prepacked_format(const tk_prepacked *packed)
    int64_t tk_prepacked_bytes(const tk_prepacked *packed)
    tk_status tk_prepacked_to_blocks(
        tk_context *ctx, const tk_prepacked *b, void *blocks, int64_t stride_blocks)
    tk_status tk_prepack_stack(
        tk_context *ctx, tk_format format, tk_compute compute, tk_trans trans_b, int64_t experts,
        int64_t k, int64_t n, const void *b, tk_dtype type_b, int64_t ldb, int64_t batch_stride_b,
        tk_dtype type_packed, tk_prepacked **packed)
    tk_status tk_prepack_stack_blocks(
        tk_context *ctx, tk_format format, tk_compute compute, int64_t experts, int64_t k,
        int64_t n, const void *blocks, int64_t stride_blocks, tk_prepacked **packed)
    int64_t tk_prepacked_experts(const tk_prepacked *packed)
    tk_status tk_gemm_experts(
        tk_context *ctx, int64_t m, int64_t chosen, double alpha, const void *a, tk_dtype type_a,
        int64_t lda, const tk_prepacked *b, tk_trans trans_b, const void *experts,
        tk_index_type type_index, double beta, void *c, tk_dtype type_c, int64_t ldc,
        const void *bias, int64_t stride_bias, tk_activation activation)
    tk_status tk_activation_2d(
        tk_context *ctx, tk_activation activation, int64_t m, int64_t n, double alpha,
        const void *x, tk_dtype type_x, int64_t stride_x, double beta, void *y, tk_dtype type_y,
        int64_t stride_y)
    tk_status tk_gated_activation(
        tk_context *ctx, tk_activation activation, int64_t m, int64_t n, double alpha,
        const void *x, tk_dtype type_x, int64_t stride_x, const void *gate, tk_dtype type_gate,
        int64_t stride_gate, double beta, void *y, tk_dtype type_y, int64_t stride_y)
    tk_status tk_deactivation_2d(
        tk_context *ctx, tk_activation activation, int64_t m, int64_t n, double alpha,
        const void *y, tk_dtype type_y, int64_t stride_y, const void *dy, tk_dtype type_dy,
        int64_t stride_dy, const void *x, tk_dtype type_x, int64_t stride_x, double beta, void *dx,
        tk_dtype type_dx, int64_t stride_dx)
    tk_status tk_elementwise_2d(
        tk_context *ctx, tk_op op, int64_t m, int64_t n, double alpha0, const void *x0,
        tk_dtype type_x0, int64_t stride_x0, double alpha1, const void *x1, tk_dtype type_x1,
        int64_t stride_x1, double beta, void *y, tk_dtype type_y, int64_t stride_y)
    tk_status tk_softmax(
        tk_context *ctx, int64_t m, int64_t n, const void *x, tk_dtype type_x, int64_t stride_x,
        void *y, tk_dtype type_y, int64_t stride_y)
    tk_status tk_layer_norm(
        tk_context *ctx, int64_t m, int64_t n, const void *x, tk_dtype type_x, int64_t stride_x,
        const void *weight, tk_dtype type_weight, const void *bias, tk_dtype type_bias, double eps,
        void *y, tk_dtype type_y, int64_t stride_y)
    tk_status tk_rms_norm(
        tk_context *ctx, int64_t m, int64_t n, const void *x, tk_dtype type_x, int64_t stride_x,
        const void *weight, tk_dtype type_weight, double eps, void *y, tk_dtype type_y,
        int64_t stride_y)
    tk_status tk_rotary(
        tk_context *ctx, int64_t m, int64_t heads, int64_t d, int64_t r, int interleaved,
        const void *x, tk_dtype type_x, int64_t stride_x, const void *cosines,
        tk_dtype type_cosines, const void *sines, tk_dtype type_sines, void *y, tk_dtype type_y,
        int64_t stride_y)
    tk_status tk_top_k(
        tk_context *ctx, int64_t m, int64_t n, int64_t k, int largest, const void *x,
        tk_dtype type_x, int64_t stride_x, void *values, int64_t *indices)
    tk_status tk_gated_activation_backward(
        tk_context *ctx, tk_activation activation, int64_t m, int64_t n, double alpha,
        const void *dy, tk_dtype type_dy, int64_t stride_dy, const void *x, tk_dtype type_x,
        int64_t stride_x, const void *gate, tk_dtype type_gate, int64_t stride_gate, double beta,
        void *dx, tk_dtype type_dx, int64_t stride_dx)
    tk_status tk_softmax_backward(
        tk_context *ctx, int64_t m, int64_t n, const void *dy, tk_dtype type_dy, int64_t stride_dy,
        const void *y, tk_dtype type_y, int64_t stride_y, void *dx, tk_dtype type_dx,
        int64_t stride_dx)
    tk_status tk_layer_norm_backward(
        tk_context *ctx, int64_t m, int64_t n, const void *dy, tk_dtype type_dy, int64_t stride_dy,
        const void *x, tk_dtype type_x, int64_t stride_x, const void *weight, tk_dtype type_weight,
        double eps, void *dx, tk_dtype type_dx, int64_t stride_dx, void *dweight, void *dbias)
    tk_status tk_rms_norm_backward(
        tk_context *ctx, int64_t m, int64_t n, const void *dy, tk_dtype type_dy, int64_t stride_dy,
        const void *x, tk_dtype type_x, int64_t stride_x, const void *weight, tk_dtype type_weight,
        double eps, void *dx, tk_dtype type_dx, int64_t stride_dx, void *dweight)
    tk_status tk_cross_entropy(
        tk_context *ctx, int64_t m, int64_t n, const void *logits, tk_dtype type_logits,
        int64_t stride_logits, const void *labels, tk_index_type type_index, void *losses,
        tk_dtype type_losses, double alpha, void *grad, tk_dtype type_grad, int64_t stride_grad)

    ctypedef struct tk_input_heads:
        const void *data
        tk_dtype type
        int64_t stride, head_stride, batch_stride

    ctypedef struct tk_output_heads:
        void *data
        tk_dtype type
        int64_t stride, head_stride, batch_stride

    ctypedef enum tk_mask_kind:
        TK_MASK_NONE
        TK_MASK_BOOL
        TK_MASK_ADD

    ctypedef struct tk_attention_options:
        int causal
        int64_t window
        double softcap
        tk_mask_kind mask_kind
        tk_input_heads mask

    tk_status tk_attention(
        tk_context *ctx, int64_t batch, int64_t heads, int64_t kv_heads, int64_t queries,
        int64_t keys, int64_t d, int64_t dv, double scale, tk_input_heads q, tk_input_heads k,
        tk_input_heads v, const tk_attention_options *options, tk_output_heads out)

    ctypedef struct tk_attention_extras:
        const void *sinks
        tk_dtype type_sinks
        tk_compute compute

    tk_status tk_attention_with(
        tk_context *ctx, int64_t batch, int64_t heads, int64_t kv_heads, int64_t queries,
        int64_t keys, int64_t d, int64_t dv, double scale, tk_input_heads q, tk_input_heads k,
        tk_input_heads v, const tk_attention_options *options, const tk_attention_extras *extras,
        tk_output_heads out)
    tk_status tk_attention_backward(
        tk_context *ctx, int64_t batch, int64_t heads, int64_t kv_heads, int64_t queries,
        int64_t keys, int64_t d, int64_t dv, double scale, tk_input_heads grad_out,
        tk_input_heads q, tk_input_heads k, tk_input_heads v, const tk_attention_options *options,
        const tk_attention_extras *extras, tk_output_heads grad_q, tk_output_heads grad_k,
        tk_output_heads grad_v)

    tk_status tk_transpose(
        tk_context *ctx, int64_t m, int64_t n, const void *x, tk_dtype type_x, int64_t stride_x,
        void *y, tk_dtype type_y, int64_t stride_y)
    tk_status tk_broadcast_to(
        tk_context *ctx, size_t element_size, const void *x, int rank_x, const int64_t *shape_x,
        void *y, int rank_y, const int64_t *shape_y)
    tk_status tk_pack(
        tk_context *ctx, size_t element_size, int64_t count, const void *const *inputs, int rank,
        const int64_t *input_shape, int axis, void *out)
    tk_status tk_unpack(
        tk_context *ctx, size_t element_size, int64_t count, const void *x, int rank,
        const int64_t *output_shape, int axis, void *const *outputs)
    tk_status tk_spline_basis(
        tk_context *ctx, int64_t num_edges, int num_dims, const void *pseudo, tk_dtype type_pseudo,
        const int64_t *kernel_size, const uint8_t *is_open_spline, int degree, void *basis,
        tk_dtype type_basis, void *weight_index, tk_index_type type_index)
    tk_status tk_spline_basis_backward(
        tk_context *ctx, int64_t num_edges, int num_dims, const void *grad_basis,
        tk_dtype type_grad_basis, const void *pseudo, tk_dtype type_pseudo,
        const int64_t *kernel_size, const uint8_t *is_open_spline, int degree, void *grad_pseudo,
        tk_dtype type_grad_pseudo)

    ctypedef struct tk_input:
        const void *data
        tk_dtype type

    ctypedef struct tk_output:
        void *data
        tk_dtype type

    tk_status tk_spline_weighting(
        tk_context *ctx, int64_t num_edges, int64_t num_splines, int64_t num_weights,
        int64_t in_channels, int64_t out_channels, tk_input x, tk_input weight, tk_input basis,
        const void *weight_index, tk_index_type type_index, tk_output out)
    tk_status tk_spline_weighting_backward(
        tk_context *ctx, int64_t num_edges, int64_t num_splines, int64_t num_weights,
        int64_t in_channels, int64_t out_channels, tk_input grad_out, tk_input x, tk_input weight,
        tk_input basis, const void *weight_index, tk_index_type type_index, tk_output grad_x,
        tk_output grad_weight, tk_output grad_basis)

    ctypedef struct tk_spline_graph

    tk_status tk_spline_graph_create(
        tk_context *ctx, int64_t num_sources, int64_t num_targets, int64_t num_edges,
        const void *sources, const void *targets, tk_index_type type_index, int num_dims,
        const void *pseudo, tk_dtype type_pseudo, const int64_t *kernel_size,
        const uint8_t *is_open_spline, int degree, tk_aggregation aggregation,
        tk_spline_graph **graph)
    void tk_spline_graph_destroy(tk_spline_graph *graph)
    tk_status tk_spline_conv(
        tk_context *ctx, const tk_spline_graph *graph, int64_t in_channels, int64_t root_channels,
        int64_t out_channels, tk_input x_source, tk_input x_target, tk_input weight,
        tk_input root_weight, tk_input bias, tk_activation activation, tk_output out)

    ctypedef struct tk_spline_conv_grads:
        tk_output x_source, x_target, weight, root_weight, bias, pseudo

    tk_status tk_spline_conv_backward(
        tk_context *ctx, const tk_spline_graph *graph, int64_t in_channels, int64_t root_channels,
        int64_t out_channels, tk_input grad_preactivation, tk_input x_source, tk_input x_target,
        tk_input weight, tk_input root_weight, const tk_spline_conv_grads *grads)

    ctypedef struct tk_dims:
        int rank
        int64_t sizes[TK_MAX_RANK]
        int64_t strides[TK_MAX_RANK]

    tk_status tk_dims_init(int rank, const int64_t *sizes, const int64_t *strides, tk_dims *dims)
    tk_status tk_dims_from_shape(int shape_rank, const int64_t *shape, int rank, tk_dims *dims)
    tk_status tk_dims_offset(const tk_dims *dims, const int64_t *index, int64_t *offset)
    tk_status tk_dims_array_size(const tk_dims *dims, int axis, int64_t *size)
    tk_status tk_dims_flat_size(const tk_dims *dims, int64_t *size)
    tk_status tk_dims_matching_flat_size(
        const tk_dims *dims, int64_t count, const tk_dims *const *others, int64_t *size)
    tk_status tk_dims_required_buffer_size(const tk_dims *dims, int64_t *size)
    tk_status tk_dims_is_packed_without_strides(const tk_dims *dims, int *packed)

    ctypedef struct tk_pack_enumerator:
        pass

    tk_status tk_pack_enumerator_start(tk_pack_enumerator *walk)
    tk_status tk_pack_enumerator_init(
        int input_rank, const int64_t *input_shape, int output_rank, const int64_t *output_shape,
        int axis, tk_pack_enumerator *walk)
    int tk_pack_enumerator_valid(const tk_pack_enumerator *walk)
    tk_status tk_pack_enumerator_read(
        const tk_pack_enumerator *walk, int64_t *inp_num, int64_t *inp_element,
        int64_t *out_element)
    tk_status tk_pack_enumerator_advance(tk_pack_enumerator *walk)
