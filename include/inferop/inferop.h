/* inferop: LLM inference operators behind one C API. This header includes everything that a program needs. */
#ifndef INFEROP_INFEROP_H
#define INFEROP_INFEROP_H

#include "attention.h"
#include "base.h"
#include "cache.h"
#include "comm.h"
#include "context.h"
#include "device.h"
#include "elementwise.h"
#include "graph.h"
#include "linear.h"
#include "mla.h"
#include "moe.h"
#include "placement.h"
#include "quantize.h"
#include "reflect.h"
#include "rope.h"
#include "tensor.h"
#include "weight.h"

#endif
