#include "ops/sequence_rules.h"

#include "common/visibility.h"

#define MAX_SHARD_PARAMETER (INT64_C(1) << 24)

iop_status iop_expect_batch(const iop_validation *v, const iop_batch_tensors *batch, int64_t tokens) {
    EXPECT(*batch->q_starts, SOME);
    const int64_t sequences = batch->q_starts->shape[0] - 1;
    if (batch->block_table) {
        EXPECT(*batch->block_table, sequences, ANY);
        EXPECT(*batch->kv_lens, sequences);
    }
    EXPECT_IF_PRESENT(*batch->draft_mask, tokens, ANY);
    if (!iop_present(batch->draft_mask)) IOP_TRY(iop_expect_absent(v, batch->draft_lens, "without a draft_mask"));
    EXPECT_IF_PRESENT(*batch->draft_lens, sequences);
    EXPECT_IF_PRESENT(*batch->host_q_starts, sequences + 1);
    EXPECT_IF_PRESENT(*batch->host_kv_lens, sequences);
    return IOP_OK;
}

iop_status iop_expect_head_size(const iop_validation *v, const iop_tensor *tensor) {
    IOP_REQUIRE(iop_row_length(tensor) <= IOP_MAX_HEAD_SIZE, "%s has heads of size %" PRId64 ", expected at most 2^20",
                iop_name_of(v, tensor), iop_row_length(tensor));
    return IOP_OK;
}

iop_status iop_expect_shards(int64_t *count, int64_t index, int64_t *stride) {
    *count = iop_max(*count, 1);
    *stride = iop_max(*stride, 1);
    IOP_REQUIRE(*count <= MAX_SHARD_PARAMETER, "shard_count is %" PRId64 ", expected at most 2^24", *count);
    IOP_REQUIRE(*stride <= MAX_SHARD_PARAMETER, "shard_stride is %" PRId64 ", expected at most 2^24", *stride);
    IOP_REQUIRE(index < *count, "shard_index is %" PRId64 ", expected less than shard_count %" PRId64, index, *count);
    return IOP_OK;
}

static int64_t bounded_product(int64_t a, int64_t b) {
    return a > IOP_MAX_LENGTH / b ? IOP_MAX_LENGTH : a * b;
}

int64_t iop_paged_length_bound(int64_t max_kv_len, const iop_tensor *block_table, int64_t block_size,
                               int64_t shard_count, int64_t shard_stride) {
    int64_t bound = bounded_product(block_table->shape[1], block_size);
    if (shard_count > 1) bound = bounded_product(bound / shard_stride + 1, shard_stride * shard_count);
    return max_kv_len ? iop_min(max_kv_len, bound) : bound;
}

static iop_status check_starts(const char *name, const iop_tensor *starts, int64_t rows, const char *of) {
    int64_t previous = 0;
    for (int64_t i = 0; i < starts->shape[0]; i++) {
        const int64_t start = iop_index_at(starts, i);
        IOP_REQUIRE(start >= previous && start <= rows,
                    "%s[%" PRId64 "] is %" PRId64 ", expected %" PRId64 " to %" PRId64 ", the rows of %s", name, i,
                    start, previous, rows, of);
        previous = start;
    }
    return IOP_OK;
}

static iop_status check_paged_length(const iop_attention_args *a, int64_t index) {
    const int64_t length = iop_index_at(&a->kv_lens, index), width = a->block_table.shape[1];
    IOP_REQUIRE(length >= 0 && length <= IOP_MAX_LENGTH, "kv_lens[%" PRId64 "] is %" PRId64 ", expected 0 to 2^50",
                index, length);
    IOP_REQUIRE(iop_ceil_div(iop_keys_before(a, length), a->k_cache.shape[1]) <= width,
                "kv_lens[%" PRId64 "] is %" PRId64 ", more than block_table's %" PRId64 " blocks of %" PRId64 " hold",
                index, length, width, a->k_cache.shape[1]);
    IOP_REQUIRE(length <= a->max_kv_len, "kv_lens[%" PRId64 "] is %" PRId64 ", expected at most max_kv_len %" PRId64,
                index, length, a->max_kv_len);
    return IOP_OK;
}

static iop_status check_lengths(const iop_attention_args *a, int64_t index, int64_t q_len) {
    int64_t kv_len;
    if (iop_present(&a->kv_starts)) {
        kv_len = iop_index_at(&a->kv_starts, index + 1) - iop_index_at(&a->kv_starts, index);
        IOP_REQUIRE(kv_len <= a->max_kv_len,
                    "kv_starts gives sequence %" PRId64 " %" PRId64 " keys, expected at most max_kv_len %" PRId64,
                    index, kv_len, a->max_kv_len);
    } else {
        IOP_TRY(check_paged_length(a, index));
        kv_len = iop_index_at(&a->kv_lens, index);
    }
    if (!iop_present(&a->draft_mask)) return IOP_OK;
    const bool given = iop_present(&a->draft_lens);
    const int64_t drafts = given ? iop_index_at(&a->draft_lens, index) : q_len;
    IOP_REQUIRE(drafts >= 0 && drafts <= a->draft_mask.shape[1] && drafts <= kv_len,
                "%s[%" PRId64 "] gives %" PRId64 " draft keys, expected 0 to draft_mask's width %" PRId64
                " and to the sequence's length %" PRId64,
                given ? "draft_lens" : "q_starts", index, drafts, a->draft_mask.shape[1], kv_len);
    return IOP_OK;
}

/* The entries that hold the keys [first, end). */
static iop_status check_blocks(const iop_attention_args *a, int64_t index, int64_t first, int64_t end) {
    if (first >= end) return IOP_OK;
    const int64_t blocks = a->k_cache.shape[0], block_size = a->k_cache.shape[1];
    for (int64_t entry = first / block_size, last = (end - 1) / block_size; entry <= last; entry++) {
        const int64_t block = iop_index_at(&a->block_table, index * a->block_table.strides[0] + entry);
        IOP_REQUIRE(block >= 0 && block < blocks,
                    "block_table[%" PRId64 ", %" PRId64 "] is %" PRId64 ", expected one of the cache's %" PRId64
                    " blocks",
                    index, entry, block, blocks);
    }
    return IOP_OK;
}

static iop_status check_visible_blocks(const iop_attention_args *a, int64_t index) {
    const iop_sequence sequence = iop_sequence_at(a, index);
    int64_t checked_end = 0; /* ahead of the drafts, no query's view starts before that of an earlier one... */
    for (int64_t query = 0; query < sequence.q_len; query++) {
        const iop_view view = iop_view_of(a, &sequence, query);
        if (view.mask) checked_end = 0; /* ...except in a tree, where a later node may be shallower */
        const int64_t end = iop_min(view.end, view.first_draft);
        IOP_TRY(check_blocks(a, index, iop_max(view.first, checked_end), end));
        if (view.first < end) checked_end = iop_max(checked_end, end);
        for (int64_t key = iop_max(view.first, view.first_draft); key < view.end; key++) {
            if (iop_view_shows(a, &sequence, &view, key)) IOP_TRY(check_blocks(a, index, key, key + 1));
        }
    }
    return IOP_OK;
}

iop_status iop_check_sequences(const iop_attention_args *a) {
    IOP_REQUIRE(iop_index_at(&a->q_starts, 0) == 0, "q_starts[0] is %" PRId64 ", expected 0",
                iop_index_at(&a->q_starts, 0));
    IOP_TRY(check_starts("q_starts", &a->q_starts, a->out.shape[0], "the query"));
    const bool paged = !iop_present(&a->kv_starts);
    if (!paged) IOP_TRY(check_starts("kv_starts", &a->kv_starts, a->k.shape[0], "k"));
    for (int64_t index = 0; index + 1 < a->q_starts.shape[0]; index++) {
        const int64_t q_len = iop_index_at(&a->q_starts, index + 1) - iop_index_at(&a->q_starts, index);
        if (q_len == 0) continue;
        IOP_TRY(check_lengths(a, index, q_len));
        if (paged) IOP_TRY(check_visible_blocks(a, index));
    }
    return IOP_OK;
}
