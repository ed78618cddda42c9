/* Finding the tensors of an open checkpoint, and keeping track of those that were taken. */
#include <string.h>

#include "arena.h"
#include "checkpoint.h"

/* The first tensor whose name does not sort before `name`. The list ends with an empty entry. */
static listed_tensor *first_from(const checkpoint *source, const char *name) {
    size_t low = 0;
    for (size_t high = source->tensor_count; low < high;) {
        const size_t middle = (low + high) / 2;
        if (strcmp(source->tensors[middle].tensor->name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return &source->tensors[low];
}

static listed_tensor *find_tensor(const checkpoint *source, const char *name) {
    listed_tensor *found = first_from(source, name);
    return found->tensor && strcmp(found->tensor->name, name) == 0 ? found : NULL;
}

static bool has_prefix(const listed_tensor *listed, const char *prefix) {
    return listed->tensor && strncmp(listed->tensor->name, prefix, strlen(prefix)) == 0;
}

bool checkpoint_has(const checkpoint *source, const char *name) {
    return find_tensor(source, name) != NULL;
}

static bool check_tensor(const shard *holder, const stored_tensor *tensor, iop_tensor like, problem *why) {
    const int32_t dtype = tensor->view.dtype;
    const bool any_float = like.dtype == IOP_F32;
    if (dtype != like.dtype && !(any_float && (dtype == IOP_F16 || dtype == IOP_BF16))) {
        return FAIL(why, "%s: %s is %s, expected %s", holder->path, tensor->name, tensor->type_name,
                    any_float ? "F32, F16 or BF16" : iop_dtype_name(like.dtype));
    }
    const shape_text found = describe_shape(&tensor->view), expected = describe_shape(&like);
    return strcmp(found.text, expected.text) == 0 || FAIL(why, "%s: %s has the shape %s, but config.json implies %s",
                                                          holder->path, tensor->name, found.text, expected.text);
}

iop_tensor checkpoint_take(checkpoint *source, const char *name, iop_tensor like, problem *why) {
    listed_tensor *found = find_tensor(source, name);
    if (!found && source->config.tied_embeddings && strcmp(name, "model.embed_tokens.weight") == 0)
        found = find_tensor(source, "lm_head.weight");
    if (!found) problem_record(why, IOP_ERR_INVALID, "%s: the checkpoint has no tensor %s", source->folder, name);
    if (!found || !check_tensor(found->holder, found->tensor, like, why)) return (iop_tensor){0};
    found->taken = true;
    return found->tensor->view;
}

void checkpoint_skip(checkpoint *source, const char *prefix) {
    for (listed_tensor *t = first_from(source, prefix); has_prefix(t, prefix); t++)
        t->taken = true;
}

bool checkpoint_check_all_taken(const checkpoint *source, const char *prefix, problem *why) {
    for (const listed_tensor *t = first_from(source, prefix); has_prefix(t, prefix); t++) {
        /* Old checkpoints saved rope's frequencies, which follow from config.json. */
        if (t->taken || strstr(t->tensor->name, ".rotary_emb.")) continue;
        return FAIL(why, "%s: %s has no place in the model that config.json describes", t->holder->path,
                    t->tensor->name);
    }
    return true;
}
