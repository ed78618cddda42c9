#include "json.h"

#include <math.h>

cJSON *json_parse(const char *text, size_t size, problem *why) {
    iop_json_error error;
    cJSON *root = iop_json_parse(text, size, &error);
    if (!root) problem_record(why, error.out_of_memory ? IOP_ERR_NO_MEMORY : IOP_ERR_INVALID, "%s", error.message);
    return root;
}

cJSON *json_parse_object(const char *text, size_t size, problem *why) {
    cJSON *root = json_parse(text, size, why);
    if (!root || cJSON_IsObject(root)) return root;
    json_refuse(why, "the JSON", root, "an object");
    cJSON_Delete(root);
    return NULL;
}

bool json_integer(const cJSON *item, int64_t *value) {
    const double number = cJSON_GetNumberValue(item); /* NaN for anything else */
    if (number != floor(number) || fabs(number) >= 0x1p53) return false;
    *value = (int64_t)number;
    return true;
}
