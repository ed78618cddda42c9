/* A CPU's probes: the loops of probe_loops.h on the threads that the library uses. */
#include "probes.h"

#include <math.h>
#include <string.h>

#include "clock.h"
#include "isa.h"
#include "probe_loops.h"

#define PEAK_STEPS 2000000
#define SHORTEST_PASS_BYTES ((size_t)32 << 20) /* a small range is walked again and again, up to this */
#define PAGE_BYTES 4096

#if defined(_OPENMP)
#define OPENMP(directive) _Pragma(directive)
#else
#define OPENMP(directive)
#endif

typedef struct variant {
    probe_kind kind;
    bool many_chains;
    bool widened_first;
    probe_pattern pattern; /* no streams: the C library's memcpy */
    probe_dots_fn *dots;
    uint32_t needs; /* features */
} variant;

static const variant variants[] = {
    {PROBE_READ, .pattern = {.streams = 1}},
    {PROBE_READ, .pattern = {.streams = 2}},
    {PROBE_READ, .pattern = {.streams = 4}},
    {PROBE_READ, .pattern = {.streams = 6}},
    {PROBE_READ, .pattern = {.streams = 8}},
    {PROBE_READ, .pattern = {.streams = 1, .prefetch = 2048}},
    {PROBE_READ, .pattern = {.streams = 2, .prefetch = 1024}},
    {PROBE_READ, .pattern = {.streams = 4, .prefetch = 512}},
    {PROBE_READ, .pattern = {.streams = 4, .prefetch = 2048}},
    {PROBE_READ, .pattern = {.streams = 8, .prefetch = 512}},
    {PROBE_COPY, .pattern = {.streams = 0}},
    {PROBE_COPY, .pattern = {.streams = 1}},
    {PROBE_COPY, .pattern = {.streams = 2, .prefetch = 1024}},
    {PROBE_COPY, .pattern = {.streams = 1, .bypass_cache = true}},
    {PROBE_COPY, .pattern = {.streams = 1, .prefetch = 2048, .bypass_cache = true}},
    {PROBE_COPY, .pattern = {.streams = 2, .bypass_cache = true}},
    {PROBE_COPY, .pattern = {.streams = 4, .bypass_cache = true}},
    {PROBE_UPDATE, .pattern = {.streams = 1}},
    {PROBE_UPDATE, .pattern = {.streams = 2}},
    {PROBE_UPDATE, .pattern = {.streams = 4}},
    {PROBE_UPDATE, .pattern = {.streams = 1, .prefetch = 2048}},
    {PROBE_UPDATE, .pattern = {.streams = 4, .prefetch = 512}},
    {.kind = PROBE_PEAK},
    {PROBE_PEAK, .many_chains = true},
    {.kind = PROBE_INTEGER_PEAK},
    {PROBE_INTEGER_PEAK, .many_chains = true},
    {PROBE_INTEGER_PEAK, .widened_first = true},
    {PROBE_INTEGER_PEAK, .many_chains = true, .widened_first = true},
#ifdef PROBE_WITH_AVXVNNI
    {PROBE_INTEGER_PEAK, .dots = probe_avxvnni, .needs = IOP_FEATURE_AVX_VNNI},
#endif
#ifdef PROBE_WITH_AVX512_VNNI
    {PROBE_INTEGER_PEAK, .dots = probe_avx512_vnni, .needs = IOP_FEATURE_AVX512_VNNI},
#endif
#ifdef PROBE_WITH_AVX512_BF16
    {PROBE_BF16_PEAK, .dots = probe_avx512_bf16, .needs = IOP_FEATURE_AVX512_BF16},
#endif
#ifdef PROBE_WITH_AMX
    {PROBE_BF16_PEAK, .dots = probe_amx_bf16, .needs = IOP_FEATURE_AMX},
    {PROBE_INTEGER_PEAK, .dots = probe_amx_int8, .needs = IOP_FEATURE_AMX},
#endif
#ifdef PROBE_WITH_NEON_DOTPROD
    {PROBE_INTEGER_PEAK, .dots = probe_neon_dotprod, .needs = IOP_FEATURE_NEON_DOTPROD},
#endif
#ifdef PROBE_WITH_NEON_I8MM
    {PROBE_INTEGER_PEAK, .dots = probe_neon_i8mm, .needs = IOP_FEATURE_NEON_I8MM},
#endif
#ifdef PROBE_WITH_NEON_BF16
    {PROBE_BF16_PEAK, .dots = probe_neon_bf16, .needs = IOP_FEATURE_NEON_BF16},
#endif
};

/* Found once, before any threads start: under a hypervisor CPUID takes microseconds. */
static uint32_t usable_features(void) {
    static uint32_t features;
    static bool known;
    if (known) return features;
    features = iop_cpu_features();
    if ((features & IOP_FEATURE_AMX) && iop_request_tiles() != 0) features &= ~(uint32_t)IOP_FEATURE_AMX;
    known = true;
    return features;
}

/* Choosing narrower kernels does not lower what the machine can do. */
static const probe_loops *widest_loops(void) {
#ifdef PROBE_WITH_AVX512
    if (usable_features() & IOP_FEATURE_AVX512) return &probe_loops_avx512;
#endif
#ifdef PROBE_WITH_AVX2
    if (usable_features() & IOP_FEATURE_AVX2) return &probe_loops_avx2;
#endif
#ifdef PROBE_WITH_NEON
    if (usable_features() & IOP_FEATURE_NEON) return &probe_loops_neon;
#endif
    return &probe_loops_generic;
}

const char *host_probes_isa(void) {
    return usable_features() & IOP_FEATURE_AMX ? "amx" : widest_loops()->isa;
}

static void copy_with_libc(char *destination, const char *source, size_t bytes, probe_pattern pattern) {
    (void)pattern;
    memcpy(destination, source, bytes);
}

/* The most bytes that the streams can share equally. Long ones start at different offsets in a page, since addresses
 * that are a multiple of its size apart compete for the same cache sets. */
static size_t walked_bytes(size_t available, size_t streams) {
    size_t part = available / streams / PROBE_STEP_BYTES * PROBE_STEP_BYTES;
    if (part > 16 * PAGE_BYTES) part = part / PAGE_BYTES * PAGE_BYTES - PAGE_BYTES / PROBE_MAX_STREAMS;
    return part * streams;
}

/* One thread's work; returns its bytes or operations. */
static double run_share(const variant *v, char *memory, size_t share, size_t passes) {
    if (v->dots) return v->dots(PEAK_STEPS / 2);
    const probe_loops *loops = widest_loops();
    if (v->kind == PROBE_PEAK) return loops->multiply_add(PEAK_STEPS, v->many_chains);
    if (v->kind == PROBE_INTEGER_PEAK)
        return loops->multiply_add_integers(PEAK_STEPS / 2, v->many_chains, v->widened_first);
    probe_memory_fn *loop = v->kind == PROBE_READ ? loops->read : v->kind == PROBE_COPY ? loops->copy : loops->update;
    if (v->pattern.streams == 0) loop = copy_with_libc;
    const size_t available = v->kind == PROBE_COPY ? share / 2 : share;
    const size_t bytes = walked_bytes(available, v->pattern.streams ? v->pattern.streams : 1);
    char *destination = memory + share - available;
    for (size_t pass = 0; pass < passes; pass++)
        loop(destination, memory, bytes, v->pattern);
    return (double)passes * (double)bytes * (v->kind == PROBE_READ ? 1 : 2);
}

static double run_variant(const probes *all, const variant *v, size_t footprint) {
    const size_t threads = (size_t)all->threads, unit = 2 * PROBE_MAX_STREAMS * PROBE_STEP_BYTES;
    const size_t spacing = all->rotation_bytes / threads / unit * unit;
    size_t share = (footprint / threads / unit + 1) * unit;
    if (share > spacing) share = spacing;
    const size_t passes = share ? SHORTEST_PASS_BYTES / (share * threads) + 1 : 0;
    double work = 0, start = INFINITY, end = 0;
    /* The threads read the clock themselves: waking and joining them is not the machine's limit. */
    OPENMP("omp parallel num_threads(all->threads) reduction(+ : work) reduction(min : start) reduction(max : end)") {
        OPENMP("omp barrier")
        OPENMP("omp for schedule(static, 1) nowait")
        for (size_t thread = 0; thread < threads; thread++) {
            start = fmin(start, clock_seconds());
            work += run_share(v, (char *)all->buffer.data + thread * spacing, share, passes);
            end = clock_seconds();
        }
    }
    return work / (end - start);
}

int host_probes_run(const probes *all, probe_kind kind, size_t footprint, double rates[PROBE_MAX_VARIANTS]) {
    const uint32_t features = usable_features();
    int count = 0;
    for (size_t i = 0; i < COUNT(variants); i++) {
        const variant *v = &variants[i];
        const bool wanted = v->kind == kind || (v->kind == PROBE_PEAK && kind == PROBE_BF16_PEAK);
        if (wanted && iop_has_all(features, v->needs)) rates[count++] = run_variant(all, v, footprint);
    }
    return count;
}
