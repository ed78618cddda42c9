#include "inferop/base.h"

#define TEXT(number) #number
#define VERSION_TEXT(major, minor, patch) TEXT(major) "." TEXT(minor) "." TEXT(patch)

const char *iop_version(void) {
    return VERSION_TEXT(IOP_VERSION_MAJOR, IOP_VERSION_MINOR, IOP_VERSION_PATCH);
}

const char *iop_status_name(iop_status status) {
    switch (status) {
    case IOP_OK: return "ok";
    case IOP_ERR_INVALID: return "invalid argument";
    case IOP_ERR_UNSUPPORTED: return "unsupported";
    case IOP_ERR_NO_MEMORY: return "out of memory";
    case IOP_ERR_BACKEND: return "backend failure";
    case IOP_ERR_NOT_FOUND: return "not found";
    case IOP_ERR_PEER: return "peer failure";
    case IOP_ERR_TIMEOUT: return "timeout";
    }
    return "unknown status";
}

iop_optional_float iop_given_float(double value) {
    return (iop_optional_float){.value = value, .given = 1};
}

iop_optional_int iop_given_int(int64_t value) {
    return (iop_optional_int){.value = value, .given = 1};
}
