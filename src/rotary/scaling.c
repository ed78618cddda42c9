#include "scaling.h"

#include <math.h>
#include <stdio.h>

#define LENGTH_KEY "max_position_embeddings"
#define ORIGINAL_LENGTH_KEY "original_max_position_embeddings"

/* Marks a value that the config has yet to give. */
#define ABSENT ((double)NAN)

void iop_rope_plain_frequencies(double theta, iop_rope_spectrum *spectrum) {
    for (int64_t i = 0; i < spectrum->pairs; i++)
        spectrum->frequencies[i] = pow(theta, -(double)i / (double)spectrum->pairs);
}

/* `value` holds the default, or ABSENT if the key is required. */
static iop_status read_number(const iop_rope_problem *p, const char *key, iop_rope_range range, double *value) {
    IOP_TRY(iop_rope_number(p->settings, key, range, value));
    IOP_REQUIRE(!isnan(*value), "%s is missing, but rope of kind \"%s\" needs it", key, p->kind);
    return IOP_OK;
}

static iop_status read_original_length(const iop_rope_problem *p, double *original) {
    *original = ABSENT;
    IOP_TRY(iop_rope_number(p->settings, LENGTH_KEY, IOP_ROPE_COUNT, original));
    return read_number(p, ORIGINAL_LENGTH_KEY, IOP_ROPE_COUNT, original);
}

/* For kinds whose factor defaults to the ratio of the two lengths. */
static iop_status read_extension(const iop_rope_problem *p, double *original, double *factor) {
    double length = ABSENT, given_original = ABSENT;
    IOP_TRY(read_original_length(p, original));
    IOP_TRY(iop_rope_number(p->settings, LENGTH_KEY, IOP_ROPE_COUNT, &length));
    IOP_TRY(iop_rope_number(p->settings, ORIGINAL_LENGTH_KEY, IOP_ROPE_COUNT, &given_original));
    *factor = length / given_original;
    return read_number(p, "factor", IOP_ROPE_POSITIVE, factor);
}

static double clamp(double value, double low, double high) {
    return fmin(fmax(value, low), high);
}

/* A share of 0 keeps the frequency, and 1 divides it by the factor. */
static double interpolated(double frequency, double factor, double share) {
    return frequency * (1 - share + share / factor);
}

iop_status iop_rope_scale_linear(const iop_rope_problem *p, iop_rope_spectrum *s) {
    double factor = ABSENT;
    IOP_TRY(read_number(p, "factor", IOP_ROPE_POSITIVE, &factor));
    for (int64_t i = 0; i < s->pairs; i++)
        s->frequencies[i] /= factor;
    return IOP_OK;
}

iop_status iop_rope_scale_dynamic(const iop_rope_problem *p, iop_rope_spectrum *s) {
    double stretch = 0; /* Hunyuan fixes it, as "alpha" */
    IOP_TRY(read_number(p, "alpha", IOP_ROPE_NOT_NEGATIVE, &stretch));
    if (stretch == 0) {
        double factor = ABSENT, length = ABSENT;
        IOP_TRY(read_number(p, "factor", IOP_ROPE_POSITIVE, &factor));
        IOP_TRY(read_number(p, LENGTH_KEY, IOP_ROPE_COUNT, &length));
        stretch = factor * (fmax((double)p->max_positions, length) / length - 1) + 1;
    }
    if (s->pairs > 1) iop_rope_plain_frequencies(p->theta * pow(stretch, (double)s->pairs / (double)(s->pairs - 1)), s);
    return IOP_OK;
}

iop_status iop_rope_scale_llama3(const iop_rope_problem *p, iop_rope_spectrum *s) {
    double factor = ABSENT, low = ABSENT, high = ABSENT, original;
    IOP_TRY(read_number(p, "factor", IOP_ROPE_POSITIVE, &factor));
    IOP_TRY(read_number(p, "low_freq_factor", IOP_ROPE_POSITIVE, &low));
    IOP_TRY(read_number(p, "high_freq_factor", IOP_ROPE_POSITIVE, &high));
    IOP_TRY(read_original_length(p, &original));
    IOP_REQUIRE(high >= low, "high_freq_factor is %g, expected at least low_freq_factor = %g", high, low);
    for (int64_t i = 0; i < s->pairs; i++) {
        const double turns = original * s->frequencies[i] / (2 * M_PI);
        const double kept = high > low ? clamp((turns - low) / (high - low), 0, 1) : turns > low; /* Llama 4: a step */
        s->frequencies[i] = interpolated(s->frequencies[i], factor, 1 - kept);
    }
    return IOP_OK;
}

/* The pair that turns as often over the original length as `key` says. A value of 0 means the default. */
static iop_status yarn_pair(const iop_rope_problem *p, const iop_rope_spectrum *s, double original, const char *key,
                            double default_turns, double *pair) {
    double turns = 0;
    IOP_TRY(read_number(p, key, IOP_ROPE_NOT_NEGATIVE, &turns));
    *pair = (double)s->pairs * log(original / (2 * M_PI * (turns == 0 ? default_turns : turns))) / log(p->theta);
    return IOP_OK;
}

static iop_status yarn_frequencies(const iop_rope_problem *p, iop_rope_spectrum *s, double original, double factor) {
    double first, last;
    bool truncate = true;
    IOP_REQUIRE(p->theta > 1, "rope_theta is %g, but rope of kind \"%s\" needs more than 1", p->theta, p->kind);
    IOP_TRY(yarn_pair(p, s, original, "beta_fast", 32, &first));
    IOP_TRY(yarn_pair(p, s, original, "beta_slow", 1, &last));
    IOP_TRY(iop_rope_flag(p->settings, "truncate", &truncate));
    IOP_REQUIRE(first <= last, "beta_fast is below beta_slow: the ramp would run from pair %g back to %g", first, last);

    const double last_value = (double)(2 * s->pairs - 1);
    first = clamp(truncate ? floor(first) : first, 0, last_value);
    last = clamp(truncate ? ceil(last) : last, 0, last_value);
    if (first == last) last += 0.001;
    for (int64_t i = 0; i < s->pairs; i++)
        s->frequencies[i] = interpolated(s->frequencies[i], factor, clamp(((double)i - first) / (last - first), 0, 1));
    return IOP_OK;
}

static double yarn_magnitude(double factor, double mscale) {
    return factor <= 1 ? 1 : 0.1 * mscale * log(factor) + 1;
}

iop_status iop_rope_scale_yarn(const iop_rope_problem *p, iop_rope_spectrum *s) {
    double original, factor, mscale = 0, mscale_all_dim = 0;
    IOP_TRY(read_extension(p, &original, &factor));
    IOP_TRY(yarn_frequencies(p, s, original, factor));
    IOP_TRY(read_number(p, "mscale", IOP_ROPE_NOT_NEGATIVE, &mscale));
    IOP_TRY(read_number(p, "mscale_all_dim", IOP_ROPE_NOT_NEGATIVE, &mscale_all_dim));

    const double all_dim = yarn_magnitude(factor, mscale_all_dim);
    const bool both = mscale != 0 && mscale_all_dim != 0;
    s->attention_scale_factor = all_dim * all_dim;
    s->amplitude = both ? yarn_magnitude(factor, mscale) / all_dim : yarn_magnitude(factor, 1);
    return read_number(p, "attention_factor", IOP_ROPE_POSITIVE, &s->amplitude);
}

static iop_status find_factor_list(const iop_rope_problem *p, const char *key, int64_t pairs, const cJSON **list) {
    IOP_TRY(iop_rope_lookup(p->settings, key, list));
    if (!cJSON_IsArray(*list)) return iop_rope_refuse(key, *list, "a list with a number for each pair");
    IOP_REQUIRE(cJSON_GetArraySize(*list) == pairs, "%s has %d entries, expected %" PRId64 ", half the rotary size",
                key, cJSON_GetArraySize(*list), pairs);
    int index = 0;
    for (const cJSON *entry = (*list)->child; entry; entry = entry->next, index++) {
        if (iop_rope_in_range(entry, IOP_ROPE_POSITIVE)) continue;
        char name[32];
        (void)snprintf(name, sizeof name, "%s[%d]", key, index);
        return iop_rope_refuse(name, entry, "a finite number above 0");
    }
    return IOP_OK;
}

iop_status iop_rope_scale_longrope(const iop_rope_problem *p, iop_rope_spectrum *s) {
    const cJSON *short_list, *long_list;
    double original, length = ABSENT;
    IOP_TRY(find_factor_list(p, "short_factor", s->pairs, &short_list));
    IOP_TRY(find_factor_list(p, "long_factor", s->pairs, &long_list));
    IOP_TRY(read_original_length(p, &original));
    const bool is_long = (double)p->max_positions > original;
    double *frequency = s->frequencies;
    for (const cJSON *entry = (is_long ? long_list : short_list)->child; entry; entry = entry->next)
        *frequency++ /= entry->valuedouble;

    s->amplitude = ABSENT;
    IOP_TRY(iop_rope_number(p->settings, "attention_factor", IOP_ROPE_POSITIVE, &s->amplitude));
    IOP_TRY(iop_rope_number(p->settings, is_long ? "long_mscale" : "short_mscale", IOP_ROPE_POSITIVE, &s->amplitude));
    if (!isnan(s->amplitude)) return IOP_OK;

    IOP_TRY(iop_rope_number(p->settings, LENGTH_KEY, IOP_ROPE_COUNT, &length));
    double factor = length / original;
    IOP_TRY(read_number(p, "factor", IOP_ROPE_POSITIVE, &factor));
    s->amplitude = factor <= 1 ? 1 : sqrt(1 + log(factor) / log(original));
    return IOP_OK;
}

iop_status iop_rope_scale_proportional(const iop_rope_problem *p, iop_rope_spectrum *s) {
    double factor = 1;
    IOP_TRY(read_number(p, "factor", IOP_ROPE_POSITIVE, &factor));
    const int64_t turning = (int64_t)((double)s->pairs * p->partial_rotary_factor);
    for (int64_t i = 0; i < s->pairs; i++)
        s->frequencies[i] = i < turning ? s->frequencies[i] / factor : 0;
    return IOP_OK;
}
