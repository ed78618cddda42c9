#include "tensor_check.h"

#include <stdio.h>
#include <stdlib.h>

#include "error.h"

/* In elements: no address space is larger. */
#define MAX_REACH (INT64_C(1) << 54)

iop_shape_text iop_format_shape(int32_t rank, const int64_t *shape) {
    iop_shape_text result = {"["};
    size_t used = 1;
    for (int32_t axis = 0; axis < rank; axis++) {
        const char *comma = axis ? ", " : "";
        char *end = result.text + used;
        const size_t room = sizeof result.text - used;
        used += (size_t)(shape[axis] < 0 ? snprintf(end, room, "%s*", comma)
                                         : snprintf(end, room, "%s%" PRId64, comma, shape[axis]));
    }
    result.text[used] = ']';
    return result;
}

iop_status iop_check_absent(const char *name, const iop_tensor *tensor) {
    IOP_REQUIRE(!tensor->data && tensor->rank == 0, "%s has data or a rank but no dtype; zero it to leave it out",
                name);
    return IOP_OK;
}

static iop_status refuse_dtype(const char *name, int32_t found, uint32_t dtypes) {
    char expected[64] = "";
    size_t used = 0;
    for (int32_t dtype = IOP_F32; dtype <= IOP_I64; dtype++) {
        if (!(dtypes & IOP_TYPE(dtype))) continue;
        const char *joint = used == 0 ? "" : dtypes >> (dtype + 1) ? ", " : " or ";
        used += (size_t)snprintf(expected + used, sizeof expected - used, "%s%s", joint, iop_dtype_name(dtype));
    }
    return iop_fail(IOP_ERR_INVALID, "%s has dtype %s, expected %s", name, iop_dtype_name(found), expected);
}

static iop_status check_header(const char *name, const iop_tensor *tensor, uint32_t dtypes) {
    if (tensor->dtype < IOP_F32 || tensor->dtype > IOP_I64 || !(dtypes & IOP_TYPE(tensor->dtype)))
        return refuse_dtype(name, tensor->dtype, dtypes);
    IOP_REQUIRE(tensor->rank != -1, "%s has rank -1: it was made with a wrong rank, axis or range", name);
    IOP_REQUIRE(tensor->rank >= 1 && tensor->rank <= IOP_MAX_RANK, "%s has rank %d, expected 1 to %d", name,
                tensor->rank, IOP_MAX_RANK);
    IOP_REQUIRE(tensor->layout == IOP_LAYOUT_STRIDED, "%s has layout %d, expected a strided tensor", name,
                tensor->layout);
    for (size_t i = 0; i < IOP_COUNT(tensor->reserved); i++)
        IOP_REQUIRE(tensor->reserved[i] == 0, "%s.reserved[%zu] is %d, expected 0", name, i, tensor->reserved[i]);
    return IOP_OK;
}

iop_status iop_check_tensor(const char *name, const iop_tensor *tensor, uint32_t dtypes, bool needs_data,
                            iop_extent *extent) {
    IOP_TRY(check_header(name, tensor, dtypes));
    int64_t elements = 1, lowest = 0, highest = 0;
    bool empty = false;
    for (int32_t axis = 0; axis < tensor->rank; axis++) {
        const int64_t size = tensor->shape[axis], stride = tensor->strides[axis];
        IOP_REQUIRE(size >= 0, "%s.shape[%d] is %" PRId64 ", expected at least 0", name, axis, size);
        empty |= size == 0;
        if (size <= 1) continue;
        IOP_REQUIRE(!__builtin_mul_overflow(elements, size, &elements) && elements <= IOP_MAX_ELEMENTS,
                    "%s has shape %s, expected at most 2^44 elements", name,
                    iop_format_shape(tensor->rank, tensor->shape).text);
        int64_t reach;
        IOP_REQUIRE(!__builtin_mul_overflow(size - 1, stride, &reach) && reach <= MAX_REACH && reach >= -MAX_REACH,
                    "%s.strides[%d] is %" PRId64 ", which reaches beyond any memory", name, axis, stride);
        *(reach < 0 ? &lowest : &highest) += reach;
    }
    *extent = (iop_extent){0, 0};
    if (empty) return IOP_OK;
    const int32_t last = tensor->rank - 1;
    IOP_REQUIRE(tensor->strides[last] == 1 || tensor->shape[last] == 1,
                "%s.strides[%d] is %" PRId64 ", expected 1: the last dimension is contiguous", name, last,
                tensor->strides[last]);
    if (!needs_data) return IOP_OK;

    const int64_t bytes = iop_element_bytes(tensor->dtype);
    const uintptr_t origin = (uintptr_t)tensor->data;
    IOP_REQUIRE(tensor->data, "%s.data is NULL", name);
    IOP_REQUIRE((origin & (uintptr_t)(bytes - 1)) == 0,
                "%s.data is %p, expected alignment to its %" PRId64 "-byte elements", name, tensor->data, bytes);
    *extent = (iop_extent){origin + (uintptr_t)(lowest * bytes), origin + (uintptr_t)((highest + 1) * bytes)};
    IOP_REQUIRE(extent->first < extent->end, "%s has strides that reach outside the address space", name);
    return IOP_OK;
}

static const char *device_kind_name(int64_t kind) {
    static const char *const names[] = {"host", "cuda", "ascend", "kunlun", "other"};
    return kind >= 0 && kind < (int64_t)IOP_COUNT(names) ? names[kind] : "unknown";
}

iop_status iop_check_device(const char *name, const iop_tensor *tensor, int64_t device_kind, int32_t device_index) {
    IOP_REQUIRE(tensor->device_kind == device_kind && tensor->device_index == device_index,
                "%s is on device %s:%d, expected %s:%d", name, device_kind_name(tensor->device_kind),
                tensor->device_index, device_kind_name(device_kind), device_index);
    return IOP_OK;
}

iop_status iop_check_writable(const char *name, const iop_tensor *tensor) {
    /* Each axis must step over everything that the axes of smaller stride span together. */
    for (int32_t axis = 0; axis < tensor->rank - 1; axis++) {
        if (tensor->shape[axis] <= 1) continue;
        const int64_t stride = llabs(tensor->strides[axis]);
        int64_t span = tensor->shape[tensor->rank - 1];
        for (int32_t other = 0; other < tensor->rank - 1; other++) {
            if (other != axis && tensor->shape[other] > 1 && llabs(tensor->strides[other]) <= stride)
                span += (tensor->shape[other] - 1) * llabs(tensor->strides[other]);
        }
        IOP_REQUIRE(stride >= span,
                    "%s.strides[%d] is %" PRId64 ", so the output overlaps itself; expected at least %" PRId64, name,
                    axis, tensor->strides[axis], span);
    }
    return IOP_OK;
}

bool iop_same_shape(const iop_tensor *a, const iop_tensor *b) {
    return a->rank == b->rank && memcmp(a->shape, b->shape, (size_t)a->rank * sizeof a->shape[0]) == 0;
}

bool iop_same_view(const iop_tensor *a, const iop_tensor *b) {
    if (a->data != b->data || a->dtype != b->dtype || !iop_same_shape(a, b)) return false;
    for (int32_t axis = 0; axis < a->rank; axis++) {
        if (a->shape[axis] > 1 && a->strides[axis] != b->strides[axis]) return false;
    }
    return true;
}

/* Two tensors meet if some steps up from the first byte of one, and down from the last of the other, cover the
 * distance between those bytes. Steps of one size are pooled, and sorted from the largest. */
typedef struct step_search {
    int32_t sizes;
    struct steps {
        int64_t bytes;
        int64_t count;
        int64_t reach_of_smaller;
    } of[2 * IOP_MAX_RANK + 1];
    int64_t tries_left;
} step_search;

static void add_steps(step_search *search, int64_t bytes, int64_t count) {
    int32_t at = 0;
    while (at < search->sizes && search->of[at].bytes > bytes)
        at++;
    if (at == search->sizes || search->of[at].bytes != bytes) {
        memmove(&search->of[at + 1], &search->of[at], (size_t)(search->sizes++ - at) * sizeof search->of[0]);
        search->of[at] = (struct steps){.bytes = bytes};
    }
    search->of[at].count += count;
}

static void add_steps_of(step_search *search, const iop_tensor *tensor) {
    const int64_t bytes = iop_element_bytes(tensor->dtype);
    add_steps(search, 1, iop_row_length(tensor) * bytes - 1);
    for (int32_t axis = 0; axis < tensor->rank - 1; axis++) {
        if (tensor->shape[axis] > 1 && tensor->strides[axis] != 0)
            add_steps(search, llabs(tensor->strides[axis]) * bytes, tensor->shape[axis] - 1);
    }
}

/* Views of one array leave one or two counts to try at each size. Past its tries, the search assumes the worst. */
/* NOLINTNEXTLINE(misc-no-recursion): one level for each size */
static bool can_cover(step_search *search, int32_t size, int64_t distance) {
    if (size == search->sizes) return distance == 0;
    const struct steps *steps = &search->of[size];
    for (int64_t count = iop_min(steps->count, distance / steps->bytes);
         count >= 0 && distance - count * steps->bytes <= steps->reach_of_smaller; count--) {
        if (--search->tries_left < 0 || can_cover(search, size + 1, distance - count * steps->bytes)) return true;
    }
    return false;
}

bool iop_share_memory(const iop_tensor *a, iop_extent a_extent, const iop_tensor *b, iop_extent b_extent) {
    if (a_extent.end <= b_extent.first || b_extent.end <= a_extent.first) return false;
    step_search search = {.tries_left = 1 << 20};
    add_steps_of(&search, a);
    add_steps_of(&search, b);
    for (int32_t size = search.sizes - 2; size >= 0; size--) {
        const struct steps *smaller = &search.of[size + 1];
        search.of[size].reach_of_smaller = smaller->reach_of_smaller + smaller->count * smaller->bytes;
    }
    return can_cover(&search, 0, (int64_t)(b_extent.end - 1 - a_extent.first));
}
