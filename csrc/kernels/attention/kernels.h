/* The attention kernels' table. */
#pragma once

#include "backward.h"
#include "few_queries.h"
#include "many_queries.h"

const tki_attention_kernels TARGET_NAME(attention) = {
    .few = {FEW_QUERIES, 1, true, take_few_queries, attend_few, merge_rows, finish_rows},
    .many = {TKI_TILE_QUERIES, STRIP_QUERIES, false, take_many_queries, attend_many, merge_many,
             finish_many},
    .weigh_backward = weigh_backward,
    .differentiate = differentiate_scores,
    .add_sinks = add_sinks,
    .clear_not_finite = clear_not_finite,
    .mask_from_flags = mask_from_flags,
    .count_unmasked = count_unmasked,
};
