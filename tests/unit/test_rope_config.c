/* Reading rope's settings from config.json files as they are written, and refusing wrong ones. */
#include <locale.h>

#include "rope_helpers.h"

static void expect_same(spectrum got, spectrum want, const char *json) {
    bool same = got.pairs == want.pairs && got.first_cosine == want.first_cosine;
    for (int64_t i = 0; i < got.pairs; i++)
        same &= got.frequencies[i] == want.frequencies[i];
    EXPECT(same, "another table comes from %s", json);
}

static void expect_all_same(const test_env *env, const char *const *spellings) {
    for (const char *const *json = spellings + 1; *json; json++)
        expect_same(SPECTRUM(*json, 8), SPECTRUM(spellings[0], 8), *json);
}

#define ALL_SAME(...) expect_all_same(env, (const char *const[]){__VA_ARGS__, NULL})
#define LINEAR "'rope_scaling': {'type': 'linear', 'factor': 2.5}"
#define FACTORS "'short_factor': [1, 2, 3, 4], 'long_factor': [5, 6, 7, 8], 'factor': 4"

static void spellings_give_equal_tables(const test_env *env) {
    ALL_SAME("{'rope_theta': 500, " LINEAR "}",
             "{'rope_parameters': {'rope_type': 'linear', 'factor': 2.5, 'rope_theta': 500.0}, 'rope_scaling': null}",
             "{'rope_theta': 1, 'rope_scaling': {'type': 'linear', 'rope_type': 'linear', 'factor': 2.5, 'rope_theta': "
             "5e2}}",
             "{'rope_parameters': {'rope_theta': 500, 'rope_type': null}, " LINEAR "}",
             "{'rope_theta': 3, 'text_config': {'rope_theta': 500, " LINEAR "}, 'vision_config': {'rope_theta': 4}}",
             "{'rope_theta': 3, 'rope_theta': 500, 'text_config': null, 'partial_rotary_factor': null, " LINEAR "}");
    ALL_SAME("{}", "{'rope_scaling': {}}", "{'rope_theta': null, 'rope_parameters': null}",
             "{'rope_scaling': {'type': 'mrope', 'rope_type': 'default', 'mrope_section': [4, 0, 0]}}");
    ALL_SAME("{'rope_theta': 500, 'partial_rotary_factor': 0.5}", "{'rotary_emb_base': 500, 'rotary_pct': 0.5}",
             "{'rope_parameters': {'rope_theta': 500, 'partial_rotary_factor': 0.5}}");
    ALL_SAME("{'original_max_position_embeddings': 64, 'rope_scaling': {'type': 'longrope', " FACTORS "}}",
             "{'rope_scaling': {'type': 'su', 'original_max_position_embeddings': 64.0, " FACTORS "}}",
             "{'max_position_embeddings': 64, 'rope_scaling': {'type': 'yarn', 'rope_type': 'longrope', " FACTORS "}}");
    ALL_SAME(
        "{'max_position_embeddings': 64, 'rope_scaling': {'type': 'yarn', 'factor': 4}}",
        "{'max_position_embeddings': 64, 'rope_scaling': {'type': 'yarn', 'rope_type': 'deepseek_yarn', 'factor': 4}}");
}

static void text_is_read_as_python_reads_it(const test_env *env) {
    ALL_SAME("{" LINEAR "}", "\xef\xbb\xbf{\r\n\t" LINEAR "\r\n}\r\n",
             "{'limits': [0.0, Infinity,-Infinity], 'loss':NaN, " LINEAR "}",
             "{'note': 'a \\' NaN \\\\', 'x': NaN, 'name': '\xc3\xa9 \\u00e9 Infinity', " LINEAR "}");

    guarded text = guarded_alloc(2, GUARD_AFTER);
    text.bytes[0] = '{';
    text.bytes[1] = '}';
    iop_rope_config config = {sizeof config, (const char *)text.bytes, text.size, NULL, 8, 2};
    iop_rope_table table = {.struct_size = sizeof table};
    EXPECT_OK(iop_rope_table_create(env->ctx, &config, &table));
    iop_rope_table_release(env->ctx, &table);
    guarded_free(&text);
    config.json = "{}\0\0x";
    config.json_size = 4;
    EXPECT_OK(iop_rope_table_create(env->ctx, &config, &table));
    iop_rope_table_release(env->ctx, &table);
    config.json_size = 5;
    EXPECT_REFUSED(iop_rope_table_create(env->ctx, &config, &table), IOP_ERR_INVALID, "column 3");
}

static void locale_makes_no_difference(const test_env *env) {
    static const char *const comma_locales[] = {"de_DE.UTF-8", "fr_FR.UTF-8", "ps_AF.UTF-8"};
    const spectrum want = SPECTRUM("{" LINEAR "}", 8);
    bool tried = false;
    for (size_t i = 0; i < IOP_COUNT(comma_locales); i++) {
        if (!setlocale(LC_NUMERIC, comma_locales[i])) continue;
        expect_same(SPECTRUM("{" LINEAR "}", 8), want, comma_locales[i]);
        assert_string_not_equal(localeconv()->decimal_point, ".");
        tried = true;
    }
    (void)setlocale(LC_NUMERIC, "C");
    if (!tried) skip();
}

#define PER_LAYER                                                                                                      \
    "{'rope_theta': 100, 'rope_parameters': {'full_attention': {'rope_type': 'linear', 'factor': 8, 'rope_theta': "    \
    "1e6},"                                                                                                            \
    "'sliding_attention': {'rope_type': 'default'}, 'linear_attention': null}}"
#define SCALED "'rope_scaling': {'rope_type': 'linear', 'factor': 8}"

static void layer_types_have_their_own_settings(const test_env *env) {
    static const char *const files[] = {PER_LAYER, "{'rope_theta': 1e6, 'rope_local_base_freq': 100, " SCALED "}"};
    const spectrum full = SPECTRUM("{'rope_theta': 1e6, " SCALED "}", 8), sliding = SPECTRUM("{'rope_theta': 100}", 8);
    iop_rope_table table;
    for (size_t i = 0; i < IOP_COUNT(files); i++) {
        expect_same(LAYER_SPECTRUM(files[i], 8, "full_attention"), full, files[i]);
        expect_same(LAYER_SPECTRUM(files[i], 8, "sliding_attention"), sliding, files[i]);
        EXPECT_REFUSED(try_table(env, CONFIG(files[i], 8, .max_positions = 2), &table), IOP_ERR_INVALID, "layer_type",
                       "full_attention, sliding_attention");
        EXPECT_REFUSED(
            try_table(env, CONFIG(files[i], 8, .max_positions = 2, .layer_type = "linear_attention"), &table),
            IOP_ERR_INVALID, "layer_type is \"linear_attention\"");
    }
    const char *both_scaled = "{'global_rope_theta': 5, 'local_rope_theta': 1e6, " SCALED "}";
    expect_same(LAYER_SPECTRUM(both_scaled, 8, "sliding_attention"), full, both_scaled);
    expect_same(LAYER_SPECTRUM("{'rope_theta': 100}", 8, "anything"), sliding, "flat settings");
}

#define SCALING(settings) "{'max_position_embeddings': 64, 'rope_scaling': {" settings "}}"

static void wrong_settings_are_named(const test_env *env) {
    static const char *const cases[][2] = {
        {" \r\n", "empty"},
        {"\xff\xfe{", "UTF-16"},
        {"{\n  'a': 1,\n  '\xc3\xa9': NaN, 'b': oops\n}", "line 3, column 18"},
        {"{'a': 1,\n}", "comma comes before the '}' at line 2, column 1"},
        {"{'a': [1, 2", "ends too early"},
        {"{} {}", "line 1, column 4"},
        {"[1]", "config is [1]"},
        {"{'text_config': 3}", "text_config is 3"},
        {"{'rope_scaling': 'yarn'}", "rope_scaling is \"yarn\""},
        {"{'rope_theta': '10000'}", "rope_theta is \"10000\""},
        {"{'rope_theta': NaN}", "rope_theta is NaN"},
        {"{'rope_theta': Infinity}", "rope_theta is Infinity"},
        {"{'rotary_emb_base': 0}", "rotary_emb_base is 0"},
        {"{'partial_rotary_factor': 1.5}", "partial_rotary_factor is 1.5"},
        {"{'partial_rotary_factor': 0.4}", "rotary size of 3"},
        {"{'partial_rotary_factor': 0}", "rotary size of 0"},
        {SCALING("'type': 'spiral'"), "type is \"spiral\""},
        {SCALING("'rope_type': 7"), "rope_type is 7"},
        {SCALING("'factor': 8"), "factor is 8, but no rope_type"},
        {SCALING("'rope_type': 'linear', 'type': 'dynamic', 'factor': 2"), "\"linear\" but type is \"dynamic\""},
        {"{'rope_parameters': {'factor': 2}, " LINEAR "}",
         "factor in rope_parameters is 2 but factor in rope_scaling is 2.5"},
        {"{'rope_parameters': {'rope_type': 'default'}, " LINEAR "}", "\"default\" but type is \"linear\""},
        {SCALING("'type': 'linear'"), "factor is missing"},
        {SCALING("'type': 'linear', 'factor': -2"), "factor is -2"},
        {SCALING("'type': 'linear', 'factor': 1e-320"), "frequency of inf"},
        {"{'rope_scaling': {'type': 'dynamic', 'factor': 2}}", "max_position_embeddings is missing"},
        {SCALING("'type': 'llama3', 'factor': 8, 'high_freq_factor': 4"), "low_freq_factor is missing"},
        {SCALING("'type': 'llama3', 'factor': 8, 'low_freq_factor': 4, 'high_freq_factor': 1"),
         "high_freq_factor is 1"},
        {SCALING("'type': 'yarn'"), "factor is missing"},
        {SCALING("'type': 'yarn', 'factor': 2, 'original_max_position_embeddings': 1.5"), "embeddings is 1.5"},
        {SCALING("'type': 'yarn', 'factor': 2, 'truncate': 'no'"), "truncate is \"no\""},
        {SCALING("'type': 'yarn', 'factor': 2, 'beta_fast': 1, 'beta_slow': 32"), "beta_fast"},
        {SCALING("'type': 'yarn', 'factor': 2, 'rope_theta': 1"), "rope_theta is 1"},
        {SCALING("'type': 'yarn', 'factor': 2, 'attention_factor': 1e60"), "amplitude of 1e+60"},
        {"{'original_max_position_embeddings': 8, 'rope_scaling': {'type': 'yarn', 'original_max_position_embeddings': "
         "9}}",
         "rope_scaling is 9 but"},
        {SCALING("'type': 'longrope', 'short_factor': [1, 1, 1, 1]"), "long_factor is missing"},
        {SCALING("'type': 'longrope', 'short_factor': [1, 1, 1]"), "short_factor has 3 entries, expected 4"},
        {SCALING("'type': 'longrope', 'short_factor': [1, 1, null, 1]"), "short_factor[2] is null"},
        {SCALING("'type': 'mrope'"), "mrope_section is missing"},
        {SCALING("'mrope_section': [2, 2]"), "mrope_section is [2,2]"},
        {SCALING("'mrope_section': [3, 2, -1]"), "mrope_section is [3,2,-1]"},
        {SCALING("'mrope_section': [2, 2, 2]"), "expected a sum of 4"},
    };
    for (size_t i = 0; i < IOP_COUNT(cases); i++) {
        iop_rope_table table;
        EXPECT_REFUSED(try_table(env, CONFIG(cases[i][0], 8, .max_positions = 2), &table), IOP_ERR_INVALID, cases[i][1],
                       "rope_table_create");
        assert_true(!iop_present(&table.cos_sin_table) && table.amplitude == 0);
    }
}

static void wrong_arguments_are_named(const test_env *env) {
    iop_rope_table table;
    EXPECT_REFUSED(try_table(env, CONFIG("{}", 0, .max_positions = 2), &table), IOP_ERR_INVALID, "head_size is 0");
    EXPECT_REFUSED(try_table(env, CONFIG("{}", 8, .max_positions = 0), &table), IOP_ERR_INVALID,
                   "max_position_embeddings");
    EXPECT_REFUSED(try_table(env, CONFIG("{}", 8, .max_positions = -1), &table), IOP_ERR_INVALID,
                   "max_positions is -1");
    EXPECT_REFUSED(try_table(env, CONFIG("{}", 8, .max_positions = INT64_MAX), &table), IOP_ERR_INVALID,
                   "max_positions");
    iop_rope_config config = CONFIG(NULL, 8, .struct_size = sizeof config, .max_positions = 2);
    EXPECT_REFUSED(iop_rope_table_create(env->ctx, &config, &table), IOP_ERR_INVALID, "json is NULL");
    config.json = "{}";
    EXPECT_REFUSED(iop_rope_table_create(NULL, &config, &table), IOP_ERR_INVALID, "ctx");
    table.struct_size = 0;
    EXPECT_REFUSED(iop_rope_table_create(env->ctx, &config, &table), IOP_ERR_INVALID, "table.struct_size is 0");
}

static iop_status try_nested(const test_env *env, const char *before, const char *open, const char *close,
                             size_t depth) {
    char *json = zeroed(2 * (strlen(before) + depth * (strlen(open) + strlen(close))) + 100, 1), *end = json;
    for (int place = 0; place < 2; place++) {
        end = stpcpy(stpcpy(end, place ? "}, 'rope_scaling': " : "{'rope_parameters': "), before);
        for (size_t i = 0; i <= 2 * depth; i++)
            end = stpcpy(end, i < depth ? open : i == depth ? "1" : close);
    }
    stpcpy(end, "}}");
    iop_rope_table table;
    const iop_status status = try_table(env, CONFIG(json, 8, .max_positions = 2), &table);
    iop_rope_table_release(env->ctx, &table);
    free(json);
    return status;
}

static void limits_are_named(const test_env *env) {
    EXPECT_OK(try_nested(env, "{'unused': ", "[", "]", 62));
    EXPECT_REFUSED(try_nested(env, "{'unused': ", "[", "]", 63), IOP_ERR_INVALID, "more than 64 deep");
    EXPECT_REFUSED(try_nested(env, "{'rope_theta': ", "[{'a': ", "}]", 31), IOP_ERR_INVALID, "rope_theta");
    EXPECT_REFUSED(try_nested(env, "{'unused': ", "    ", " ", 1700000), IOP_ERR_INVALID, "larger than 16 MiB");
    EXPECT_REFUSED(try_nested(env, "{'unused': [", "0,", "", 2100000), IOP_ERR_INVALID, "4000000 values");
    iop_rope_table table;
    EXPECT_REFUSED(try_table(env, CONFIG("{'max_position_embeddings': 1e9}", 8, .max_positions = 0), &table),
                   IOP_ERR_INVALID, "1000000000", "set max_positions");
}

/* Damaged files either give a table or one line of explanation. */
static void damaged_text_is_survived(const test_env *env) {
    static const char original[] =
        "{'text_config': {'x': [NaN, -Infinity, '\\''], 'max_position_embeddings': 64,"
        "'rope_parameters': {'a': {'type': 'su', 'mrope_section': [2, 1, 1], " FACTORS "}}}}";
    static const char replacements[] = "{}[],:'\\-.e09N \n\xff";
    FOR_EACH_SEED(seed, 3000) {
        rng r = {seed};
        char json[sizeof original];
        memcpy(json, original, sizeof json);
        for (int64_t edits = random_int(&r, 1, 3); edits > 0; edits--)
            json[random_int(&r, 0, sizeof json - 2)] = replacements[random_int(&r, 0, sizeof replacements - 1)];
        iop_rope_table table;
        const iop_status status = try_table(env, CONFIG(json, 8, .max_positions = 2, .layer_type = "a"), &table);
        if (status == IOP_OK)
            assert_int_equal(table.cos_sin_table.shape[1], 8);
        else
            EXPECT_REFUSED(status, IOP_ERR_INVALID, "rope_table_create");
        iop_rope_table_release(env->ctx, &table);
    }
}

int main(int argc, char **argv) {
    ADD_TEST(spellings_give_equal_tables, ON_REFERENCE);
    ADD_TEST(text_is_read_as_python_reads_it, ON_REFERENCE);
    ADD_TEST(locale_makes_no_difference, ON_REFERENCE);
    ADD_TEST(limits_are_named, ON_REFERENCE);
    ADD_TEST(layer_types_have_their_own_settings, ON_REFERENCE);
    ADD_TEST(wrong_settings_are_named, ON_REFERENCE);
    ADD_TEST(wrong_arguments_are_named, ON_REFERENCE);
    ADD_TEST(damaged_text_is_survived, ON_REFERENCE);
    return suite_run(argc, argv);
}
