#include "ops/rotary_rules.h"

iop_status iop_expect_rotary(const iop_validation *v, const iop_tensor *positions, const iop_tensor *table,
                             const int64_t mrope_section[3], int64_t tokens, int64_t head_size) {
    EXPECT(*table, SOME, SOME);
    const int64_t rotary = table->shape[1];
    IOP_REQUIRE(rotary % 2 == 0 && rotary <= head_size,
                "cos_sin_table.shape[1] is %" PRId64 ", expected an even size of at most the head's %" PRId64, rotary,
                head_size);
    int64_t pairs = 0;
    for (int row = 0; row < 3; row++)
        pairs += iop_min(mrope_section[row], rotary);
    IOP_REQUIRE(pairs == 0 || pairs == rotary / 2,
                "mrope_section is %s, expected a sum of %" PRId64 ", the table's pairs",
                iop_format_shape(3, mrope_section).text, rotary / 2);
    if (positions->rank != 2) return iop_expect_shape(v, positions, DIMS(tokens));
    EXPECT(*positions, 3, tokens);
    IOP_REQUIRE(pairs > 0, "positions has 3 rows, but there is no mrope_section");
    return IOP_OK;
}

void iop_normalize_rotary(const iop_tensor *positions, int64_t mrope_section[3]) {
    if (positions->rank != 2) memset(mrope_section, 0, 3 * sizeof *mrope_section);
}

iop_status iop_check_positions(const iop_tensor *positions, const iop_tensor *table) {
    return iop_check_range("positions", positions, INT64_MIN, table->shape[0], "the rows of cos_sin_table");
}
