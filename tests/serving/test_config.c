/* The engine's reader of config.json, inside a program that has chosen a locale. */
#include <locale.h>
#include <string.h>

#include "checkpoint/config.h"
#include "support/suite.h"

static void a_decimal_comma_makes_no_difference(const test_env *env) {
    static const char json[] = "{\"model_type\": \"llama\", \"vocab_size\": 97.0, \"hidden_size\": 4.8e1, "
                               "\"intermediate_size\": 72, \"num_attention_heads\": 4, \"num_hidden_layers\": 2, "
                               "\"rms_norm_eps\": 0.25}";
    static model_config config;
    problem why = {0};
    (void)env;
    if (!setlocale(LC_ALL, "de_DE.UTF-8") && !setlocale(LC_ALL, "fr_FR.UTF-8")) skip();
    assert_string_equal(localeconv()->decimal_point, ",");
    config_parse(&config, json, strlen(json), &why);
    (void)setlocale(LC_ALL, "C");
    assert_string_equal(why.text, "");
    assert_true(config.vocabulary == 97 && config.hidden == 48 && config.norm_eps == 0.25);
}

int main(int argc, char **argv) {
    ADD_TEST(a_decimal_comma_makes_no_difference, ON_DEFAULT);
    return suite_run(argc, argv);
}
