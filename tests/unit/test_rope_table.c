/* The frequencies and factors of each kind of rope. */
#include "rope_helpers.h"

static double plain(double theta, int64_t pair, int64_t pairs) {
    return pow(theta, -(double)pair / (double)pairs);
}

static void expect_plain(spectrum s, int64_t pairs, double theta, double factor) {
    assert_int_equal(s.pairs, pairs);
    for (int64_t i = 0; i < pairs; i++)
        EXPECT_NEAR(s.frequencies[i] * factor / plain(theta, i, pairs), 1, 1e-6);
    assert_true(s.first_cosine == 1 && s.table.amplitude == 1 && s.table.attention_scale_factor == 1);
}

static void plain_and_linear(const test_env *env) {
    expect_plain(SPECTRUM("{}", 64), 32, 10000, 1);
    expect_plain(SPECTRUM("{'rope_theta': 5e5, 'partial_rotary_factor': 0.4}", 80), 16, 5e5, 1);
    expect_plain(SPECTRUM("{'rope_scaling': {'type': 'linear', 'factor': 4}}", 2), 1, 10000, 4);
}

/* An f32 product of position and frequency would be off by a hundredth here. */
static void far_positions_are_exact(const test_env *env) {
    iop_rope_table table;
    EXPECT_OK(
        try_table(env, CONFIG("{'rope_theta': 3, 'max_position_embeddings': 300000}", 4, .max_positions = 0), &table));
    assert_int_equal(table.cos_sin_table.shape[0], 300000);
    const float *last = iop_at(&table.cos_sin_table, 299999 * 4);
    EXPECT_NEAR(last[1], cos(299999 / sqrt(3)), 1e-7);
    EXPECT_NEAR(last[3], sin(299999 / sqrt(3)), 1e-7);
    iop_rope_table_release(env->ctx, &table);
    assert_false(iop_present(&table.cos_sin_table));
    iop_rope_table_release(env->ctx, &table);
}

static void dynamic_grows_past_the_length(const test_env *env) {
    const char *json = "{'max_position_embeddings': 100, 'rope_scaling': {'type': 'dynamic', 'factor': 2}}";
    expect_plain(spectrum_of(env, CONFIG(json, 8, .max_positions = 100)), 4, 10000, 1);
    expect_plain(spectrum_of(env, CONFIG(json, 8, .max_positions = 450)), 4, 10000 * 16, 1);
    expect_plain(spectrum_of(env, CONFIG(json, 2, .max_positions = 450)), 1, 10000, 1);
    expect_plain(SPECTRUM("{'rope_scaling': {'type': 'dynamic', 'alpha': 8, 'factor': 1}}", 8), 4, 10000 * 16, 1);
}

#define LLAMA3(high)                                                                                                   \
    "{'rope_theta': 500000, 'rope_scaling': {'rope_type': 'llama3', 'factor': 8, 'low_freq_factor': 1,"                \
    "'high_freq_factor': " high ", 'original_max_position_embeddings': 8192}}"

static void llama3_blends_by_wavelength(const test_env *env) {
    const spectrum smooth = SPECTRUM(LLAMA3("4"), 128), step = SPECTRUM(LLAMA3("1"), 128);
    for (int64_t i = 0; i < 64; i++) {
        const double base = plain(500000, i, 64), wavelength = 2 * M_PI / base, kept = (8192 / wavelength - 1) / 3;
        const double between = wavelength < 2048 ? 1 : kept + (1 - kept) / 8;
        EXPECT_NEAR(smooth.frequencies[i] / base, wavelength > 8192 ? 0.125 : between, 1e-6);
        EXPECT_NEAR(step.frequencies[i] / base, wavelength > 8192 ? 0.125 : 1, 1e-6);
    }
}

#define YARN(settings)                                                                                                 \
    "{'rope_theta': 150000, 'max_position_embeddings': 262144,"                                                        \
    "'rope_scaling': {'type': 'yarn', 'original_max_position_embeddings': 4096, " settings "}}"

static void expect_ramp(spectrum s, double first, double last) {
    for (int64_t i = 0; i < 32; i++) {
        const double share = fmin(fmax(((double)i - first) / (last - first), 0), 1);
        EXPECT_NEAR(s.frequencies[i] / plain(150000, i, 32), 1 - share + share / 64, 1e-5);
    }
}

static void yarn_ramps_between_two_pairs(const test_env *env) {
    expect_ramp(SPECTRUM(YARN("'factor': 64, 'beta_fast': 32, 'beta_slow': 1, 'truncate': false"), 64), 8.0928,
                17.3980);
    expect_ramp(SPECTRUM(YARN("'factor': 64"), 64), 8, 18);
    expect_ramp(SPECTRUM(YARN("'factor': null, 'beta_fast': 0, 'truncate': true"), 64), 8, 18);
    expect_ramp(SPECTRUM(YARN("'beta_fast': 32, 'beta_slow': 32, 'truncate': false"), 64), 8.0928, 8.0938);
}

static void yarn_scales_cosines_or_attention(const test_env *env) {
    EXPECT_NEAR(SPECTRUM(YARN("'factor': 64"), 64).first_cosine, 1.41589, 1e-5);
    EXPECT_NEAR(SPECTRUM(YARN("'factor': 64"), 64).table.amplitude, 1.41589, 1e-5);
    EXPECT_NEAR(SPECTRUM(YARN("'factor': 64, 'attention_factor': 1.0"), 64).first_cosine, 1, 0);
    EXPECT_NEAR(SPECTRUM(YARN("'factor': 0.5"), 64).first_cosine, 1, 0);

    spectrum s = SPECTRUM(YARN("'factor': 40, 'mscale': 1, 'mscale_all_dim': 1"), 64);
    EXPECT_NEAR(s.table.attention_scale_factor / sqrt(192), 0.135234, 1e-6);
    EXPECT_NEAR(s.first_cosine, 1, 0);
    s = SPECTRUM(YARN("'factor': 40, 'mscale': 1, 'mscale_all_dim': 0"), 64);
    EXPECT_NEAR(s.table.attention_scale_factor / sqrt(192), 0.072169, 1e-6);
    EXPECT_NEAR(s.first_cosine, 1.36889, 1e-5);
}

#define LONGROPE(settings)                                                                                             \
    "{'max_position_embeddings': 4096, 'original_max_position_embeddings': 16,"                                        \
    "'rope_scaling': {'type': 'longrope', 'short_factor': [1, 2], 'long_factor': [4, 8]" settings "}}"

static void longrope_switches_past_the_original_length(const test_env *env) {
    spectrum s = spectrum_of(env, CONFIG(LONGROPE(""), 4, .max_positions = 16));
    EXPECT_NEAR(s.frequencies[1], 0.01 / 2, 1e-8);
    EXPECT_NEAR(s.first_cosine, sqrt(3), 1e-6);
    s = spectrum_of(env, CONFIG(LONGROPE(", 'short_mscale': 1.1, 'long_mscale': 1.2"), 4, .max_positions = 17));
    EXPECT_NEAR(s.frequencies[1], 0.01 / 8, 1e-8);
    EXPECT_NEAR(s.first_cosine, 1.2, 1e-6);
    EXPECT_NEAR(SPECTRUM(LONGROPE(", 'factor': 16"), 4).first_cosine, sqrt(2), 1e-6);
    EXPECT_NEAR(SPECTRUM(LONGROPE(", 'factor': 1"), 4).first_cosine, 1, 0);
    EXPECT_NEAR(SPECTRUM(LONGROPE(", 'attention_factor': 1.5"), 4).first_cosine, 1.5, 0);
}

static void proportional_keeps_the_whole_head(const test_env *env) {
    spectrum s =
        SPECTRUM("{'rope_theta': 1e6, 'partial_rotary_factor': 0.25, 'rope_scaling': {'type': 'proportional'}}", 512);
    assert_int_equal(s.pairs, 256);
    EXPECT_NEAR(s.frequencies[1], 0.947464, 1e-6);
    for (int64_t i = 0; i < 256; i++)
        assert_int_equal(s.frequencies[i] > 0, i < 64);
    s = SPECTRUM("{'rope_theta': 1e6, 'partial_rotary_factor': 0.25}", 512);
    assert_int_equal(s.pairs, 64);
    EXPECT_NEAR(s.frequencies[1], 0.805842, 1e-6);
}

static void any_kind_takes_mrope_sections(const test_env *env) {
    spectrum s = SPECTRUM("{'rope_scaling': {'rope_type': 'default', 'mrope_section': [4, 2.0, 2]}}", 16);
    assert_memory_equal(s.table.mrope_section, ((int64_t[]){4, 2, 2}), sizeof s.table.mrope_section);
    assert_int_equal(s.table.mrope_interleaved, 0);
    s = SPECTRUM(YARN("'mrope_section': [12, 10, 10], 'mrope_interleaved': true"), 64);
    assert_true(s.table.mrope_section[0] == 12 && s.table.mrope_interleaved == 1);
    assert_int_equal(SPECTRUM("{}", 16).table.mrope_section[0], 0);
}

static const char *divide_frequencies(void *divisor, const iop_rope_kind_args *args) {
    if (!strstr(args->settings_json, "\"mine\":0.5")) return "mine must be 0.5";
    if (args->theta != 77 || args->max_positions != 2 || *args->amplitude != 1) return "wrong arguments";
    for (int64_t i = 0; i < args->rotary_size / 2; i++)
        args->frequencies[i] /= *(double *)divisor;
    return NULL;
}

#define OWN(kind, value) "{'rope_theta': 77, 'rope_scaling': {'type': '" kind "', 'mine': " value "}}"

static void program_can_add_a_kind(const test_env *env) {
    double three = 3, five = 5, zero = 0;
    char name[] = "own";
    iop_rope_table table;
    EXPECT_OK(iop_rope_register_kind(env->ctx, name, divide_frequencies, &three));
    name[0] = 'x';
    expect_plain(SPECTRUM(OWN("own", "0.5"), 8), 4, 77, 3);
    EXPECT_REFUSED(try_table(env, CONFIG(OWN("own", "2"), 8, .max_positions = 2), &table), IOP_ERR_INVALID, "own",
                   "mine must be 0.5");
    EXPECT_REFUSED(
        try_table(&(test_env){.ctx = env->reference}, CONFIG(OWN("own", "0.5"), 8, .max_positions = 2), &table),
        IOP_ERR_INVALID, "type is \"own\"");

    EXPECT_OK(iop_rope_register_kind(env->ctx, "yarn", divide_frequencies, &five));
    expect_plain(SPECTRUM(OWN("yarn", "0.5"), 8), 4, 77, 5);
    EXPECT_OK(iop_rope_register_kind(env->ctx, "own", divide_frequencies, &zero));
    EXPECT_REFUSED(try_table(env, CONFIG(OWN("own", "0.5"), 8, .max_positions = 2), &table), IOP_ERR_INVALID, "own",
                   "inf");
    EXPECT_REFUSED(iop_rope_register_kind(env->ctx, "", divide_frequencies, NULL), IOP_ERR_INVALID, "name");
    EXPECT_REFUSED(iop_rope_register_kind(env->ctx, "own", NULL, NULL), IOP_ERR_INVALID, "kind");
}

int main(int argc, char **argv) {
    ADD_TEST(plain_and_linear, ON_REFERENCE);
    ADD_TEST(far_positions_are_exact, ON_REFERENCE);
    ADD_TEST(dynamic_grows_past_the_length, ON_REFERENCE);
    ADD_TEST(llama3_blends_by_wavelength, ON_REFERENCE);
    ADD_TEST(yarn_ramps_between_two_pairs, ON_REFERENCE);
    ADD_TEST(yarn_scales_cosines_or_attention, ON_REFERENCE);
    ADD_TEST(longrope_switches_past_the_original_length, ON_REFERENCE);
    ADD_TEST(proportional_keeps_the_whole_head, ON_REFERENCE);
    ADD_TEST(any_kind_takes_mrope_sections, ON_REFERENCE);
    ADD_TEST(program_can_add_a_kind, ON_REFERENCE);
    return suite_run(argc, argv);
}
