#include "model_workloads.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "model_config.h"

#define MAX_WORKLOADS 160 /* eight kinds of attention take 96 */
#define NAME_SIZE 128
#define PROMPT 512
#define LONG_CONTEXT 4096
#define MAX_EXPERT_VALUES 1e9 /* that one workload holds; a large model's experts would not fit in memory */

static const int64_t batch_sizes[] = {1, 16, PROMPT};

typedef struct maker {
    const model_config *model;
    arena *memory;
    workload *items;
    size_t count;
} maker;

/* Adds KIND.MODEL.SIZES and the types, unless the model already has a workload of that name. */
__attribute__((format(printf, 4, 5))) static void add(maker *m, workload w, const char *kind, const char *format, ...) {
    static const char *const formats[] = {"", ".int8", ".fp8", ".int4", ".mxfp4"};
    char sizes[48], *name = arena_host(m->memory, NAME_SIZE, 1);
    if (!name || m->count == MAX_WORKLOADS) return;
    va_list values;
    va_start(values, format);
    vsnprintf(sizes, sizeof sizes, format, values);
    va_end(values);
    w.dtype = m->model->dtype;
    snprintf(name, NAME_SIZE, "%s.%.40s.%s%s%s", kind, m->model->type ? m->model->type : "model", sizes,
             w.dtype == IOP_BF16  ? ""
             : w.dtype == IOP_F16 ? ".f16"
                                  : ".f32",
             formats[w.format]);
    for (size_t i = 0; i < m->count; i++) {
        if (strcmp(m->items[i].name, name) == 0) return;
    }
    w.name = name;
    m->items[m->count++] = w;
}

static workload quantized(const model_config *model, workload w) {
    if (model->only_experts_quantized && w.build != build_moe_experts) return w;
    w.format = model->format;
    w.group_rows = model->scale_block[0];
    w.group_size = model->scale_block[1];
    return w;
}

static void add_linear(maker *m, const char *role, int64_t n, int64_t k) {
    for (size_t i = 0; i < COUNT(batch_sizes); i++) {
        const workload w = {.build = build_linear, .tokens = batch_sizes[i], .n = n, .k = k};
        add(m, quantized(m->model, w), "linear", "%s.m%d.n%lld.k%lld", role, (int)w.tokens, (long long)n, (long long)k);
    }
}

static void add_attention(maker *m, const attention_kind *kind) {
    const model_config *model = m->model;
    const workload heads = {.q_heads = model->heads, .kv_heads = kind->kv_heads, .head_size = kind->head_size};
    char shape[48], window[16] = "";
    if (kind->window) snprintf(window, sizeof window, ".w%d", (int)kind->window);
    snprintf(shape, sizeof shape, "d%d.g%d", (int)kind->head_size, (int)(model->heads / kind->kv_heads));
    add_linear(m, "qkv", (model->heads + 2 * kind->kv_heads) * kind->head_size, model->hidden);

    workload w = heads;
    w.build = build_rope;
    w.tokens = PROMPT;
    add(m, w, "rope", "t%d.%s", PROMPT, shape);
    w.build = build_attention;
    w.window = kind->window;
    add(m, w, "prefill", "t%d.%s%s", PROMPT, shape, window);
    w.tokens = 1;
    w.context = LONG_CONTEXT;
    add(m, w, "decode", "1x%d.%s%s", LONG_CONTEXT, shape, window);
    w.sequences = 16;
    w.context = PROMPT;
    add(m, w, "decode", "16x%d.%s%s", PROMPT, shape, window);
    add_linear(m, "o", model->hidden, model->heads * kind->head_size);
}

static void add_latent_attention(maker *m) {
    const model_config *model = m->model;
    workload w = {.q_heads = model->heads,
                  .head_size = model->latent,
                  .plain_size = model->plain_size,
                  .rotary_size = model->rotary_size,
                  .n = model->q_rank,
                  .k = model->hidden};
    for (size_t i = 0; i < COUNT(batch_sizes); i++) {
        w.build = build_mla_preprocess;
        w.tokens = batch_sizes[i];
        add(m, quantized(model, w), "mla_preprocess", "t%d", (int)w.tokens);
    }
    const workload expanded = {.build = build_attention,
                               .q_heads = model->heads,
                               .kv_heads = model->heads,
                               .head_size = model->plain_size + model->rotary_size,
                               .value_size = model->value_size,
                               .tokens = PROMPT};
    add(m, expanded, "prefill", "t%d.d%d", PROMPT, (int)expanded.head_size);
    w.build = build_mla_attention;
    w.tokens = 1;
    w.context = LONG_CONTEXT;
    add(m, w, "mla_decode", "1x%d", LONG_CONTEXT);
    w.sequences = 16;
    w.context = PROMPT;
    add(m, w, "mla_decode", "16x%d", PROMPT);
    add_linear(m, "o", model->hidden, model->heads * model->value_size);
}

static void add_feed_forward(maker *m, const char *first, const char *second, int64_t inner) {
    if (!inner) return;
    add_linear(m, first, 2 * inner, m->model->hidden);
    add(m, (workload){.build = build_gated_activation, .tokens = PROMPT, .n = inner}, "gated_activation", "t%d.n%lld",
        PROMPT, (long long)inner);
    add_linear(m, second, m->model->hidden, inner);
}

/* With fewer experts than the model's, the tokens are as many fewer, so that each expert gets as many rows. */
static void add_experts(maker *m) {
    const model_config *model = m->model;
    workload w = {.build = build_moe_route,
                  .experts = model->experts,
                  .top_k = model->top_k,
                  .groups = model->groups,
                  .top_groups = model->top_groups};
    for (w.tokens = 1; w.tokens <= PROMPT; w.tokens *= PROMPT)
        add(m, w, "route", "t%d", (int)w.tokens);
    w.build = build_moe_experts;
    w.n = model->expert_inner;
    w.k = model->hidden;
    while (3.0 * (double)w.n * (double)w.k * (double)w.experts > MAX_EXPERT_VALUES && w.experts / 2 >= w.top_k)
        w.experts /= 2;
    for (size_t i = 0; i < COUNT(batch_sizes); i++) {
        w.tokens = (batch_sizes[i] * w.experts + model->experts - 1) / model->experts;
        add(m, quantized(model, w), "experts", "t%d.e%d", (int)w.tokens, (int)w.experts);
    }
}

static void add_all(maker *m) {
    const model_config *model = m->model;
    add(m, (workload){.build = build_rms_norm, .tokens = PROMPT, .n = model->hidden}, "rms_norm", "t%d", PROMPT);
    if (model->latent) add_latent_attention(m);
    for (int i = 0; i < model->kind_count; i++)
        add_attention(m, &model->kinds[i]);
    add_feed_forward(m, "gate_up", "down", model->inner);
    if (model->experts) add_experts(m);
    add_feed_forward(m, "shared_gate_up", "shared_down", model->shared_inner);
    const workload head = {.build = build_linear, .tokens = 1, .n = model->vocabulary, .k = model->hidden};
    if (head.n) add(m, head, "linear", "lm_head.m1.n%lld.k%lld", (long long)head.n, (long long)head.k);
}

workload_list model_workloads(const char *json, size_t size, arena *memory) {
    cJSON *root = json_parse_object(json, size, memory->why);
    model_config model;
    maker m = {&model, memory, arena_host(memory, MAX_WORKLOADS, sizeof(workload)), 0};
    if (root && m.items && read_model_config(root, &model, memory->why)) add_all(&m);
    cJSON_Delete(root);
    return (workload_list){m.items, failed(memory->why) ? 0 : m.count};
}
