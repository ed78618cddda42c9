/* Stands in for the compiler's header, so that AVX-512, AVX-VNNI and AMX intrinsics build for AVX2. */
#ifndef TEST_EMULATION_IMMINTRIN_H
#define TEST_EMULATION_IMMINTRIN_H

/* The compiler's own intrinsics up to AVX2. Their headers insist on the guards of gcc's or clang's umbrellas. */
#define _IMMINTRIN_H_INCLUDED
#define _X86GPRINTRIN_H_INCLUDED
#define __IMMINTRIN_H
#include <nmmintrin.h>

#include <avxintrin.h>

#include <avx2intrin.h>
#include <bmi2intrin.h>
#include <bmiintrin.h>
#include <f16cintrin.h>
#include <fmaintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx2.h>
#include <simde/x86/avx512/types.h>
#include <simde/x86/fma.h>

/* Inlined into unrolled tiles, the wide intrinsics would take minutes to compile. */
#undef SIMDE_FUNCTION_ATTRIBUTES
#define SIMDE_FUNCTION_ATTRIBUTES static __attribute__((noinline, unused))
#include <simde/x86/avx512.h>

#include "lanes.h"

#include "arithmetic.h"
#include "bf16.h"
#include "conversions.h"
#include "masks.h"
#include "memory.h"
#include "shuffles.h"
#include "tiles.h"

#endif
