/* The checks that an operator's argument table drives. */
#ifndef IOP_ARGUMENTS_H
#define IOP_ARGUMENTS_H

#include "ops/validation.h"

/* Checks each argument alone, then runs the operator's validator, then checks that no output overlaps another tensor.
 */
iop_status iop_check_arguments(iop_validation *v);

static inline iop_tensor *iop_tensor_argument(void *args, const iop_arg *arg) {
    return arg->kind == IOP_ARG_TENSOR || arg->kind == IOP_ARG_WEIGHT ? (iop_tensor *)((char *)args + arg->offset)
                                                                      : NULL;
}

#endif
