#ifndef IOP_COMM_PLACEMENT_H
#define IOP_COMM_PLACEMENT_H

#include "inferop/placement.h"

/* iop_placement_bind within another public function, on options of this library's size. */
iop_status iop_bind_share(const iop_placement_options *options, iop_placement *placement);

#endif
