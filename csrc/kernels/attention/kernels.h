/* The attention kernels' table. */
#pragma once

#include "few_queries.h"
#include "many_queries.h"

const tki_attention_kernels TARGET_NAME(attention) = {
    .few = {FEW_QUERIES, 1, true, take_few_queries, attend_few, merge_few, finish_few},
    .many = {TKI_TILE_QUERIES, STRIP_QUERIES, false, take_many_queries, attend_many, merge_many,
             finish_many},
    .mask_from_flags = mask_from_flags,
    .count_unmasked = count_unmasked,
};
