/* The instructions of sm_90a that the wgmma kernel uses: barriers, the tensor copy engine and warpgroup products.
 *
 * Operands lie in shared memory as panels: rows of 64 values, 128 bytes, in the copy engine's 128-byte swizzle. */
#pragma once

#include <cuda.h>

#include "threads.cuh"

constexpr int WARPGROUP = 4 * WARP;
constexpr int PANEL = 64;
constexpr int PANEL_ROW_BYTES = 128;

class barrier {
  public:
    DEVICE void initialize(int arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
    }
    DEVICE void arrive() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
    }
    DEVICE void arrive_expecting(int bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                     : "memory");
    }
    DEVICE void await(uint32_t parity) {
        asm volatile("{ .reg .pred done;\n"
                     "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                     "@!done bra again; }" ::"r"(shared_address(this)),
                     "r"(parity)
                     : "memory");
    }

  private:
    uint64_t state;
};

/* The barriers of a ring of buffers that some warps fill and others read. Each side counts its own uses. */
template <int SLOTS>
struct ring {
    barrier filled[SLOTS];
    barrier emptied[SLOTS];

    DEVICE void initialize(int reading_warps, int filling_warps = 1) {
        for (int slot = 0; slot < SLOTS; slot++) {
            filled[slot].initialize(filling_warps);
            emptied[slot].initialize(reading_warps);
        }
    }
    DEVICE void await_empty(uint32_t use) {
        emptied[use % SLOTS].await((use / SLOTS + 1) % 2);
    }
    DEVICE void await_full(uint32_t use) {
        filled[use % SLOTS].await(use / SLOTS % 2);
    }
    /* These two are for a whole warp. Its own loads and stores need a __syncwarp first. */
    DEVICE void publish(uint32_t use) {
        if (lane_index() == 0) filled[use % SLOTS].arrive();
    }
    DEVICE void release(uint32_t use) {
        if (lane_index() == 0) emptied[use % SLOTS].arrive();
    }
};

/* Makes initialised barriers visible to the copy engine. */
DEVICE void publish_barriers() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/* Meetings of the two computing warpgroups, by name: one waits, and the other only says that it has passed. They do not
 * order memory. */
DEVICE void await_meeting(int name) {
    asm volatile("bar.sync %0, %1;" ::"r"(name), "n"(2 * WARPGROUP) : "memory");
}

DEVICE void pass_meeting(int name) {
    asm volatile("bar.arrive %0, %1;" ::"r"(name), "n"(2 * WARPGROUP) : "memory");
}

template <int REGISTERS>
DEVICE void give_up_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS>
DEVICE void take_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

DEVICE void prefetch_map(const CUtensorMap &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/* For a value that a warp's lanes agree on. The shuffle tells the compiler so. */
DEVICE int in_every_lane(int value) {
    return __shfl_sync(ALL_LANES, value, 0);
}

/* True in one lane. Unlike a test of the lane's number, it lets ptxas issue a copy without a loop over the lanes. */
DEVICE bool is_elected() {
    uint32_t elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
    return elected;
}

/* How long the L2 cache keeps what a copy reads. */
DEVICE uint64_t cache_policy(bool read_once) {
    uint64_t policy;
    if (read_once)
        asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    else
        asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
    return policy;
}

/* Whatever of the box lies outside the tensor is not read, and arrives as zeros. */
DEVICE void copy_box(void *to, const CUtensorMap &map, int4 corner, barrier &arrival, uint64_t policy) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.tile.mbarrier::complete_tx::bytes.L2::cache_hint"
                 " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(shared_address(to)),
                 "l"(&map), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(corner.w), "r"(shared_address(&arrival)),
                 "l"(policy)
                 : "memory");
}

/* How wgmma finds an operand. Only its low word, the address and the distance between panels, ever varies. */
struct matrix_descriptor {
    uint32_t low;

    /* Groups of eight rows lie 1024 bytes apart, in the 128-byte swizzle. */
    static constexpr uint32_t HIGH = 1024 / 16 | 1U << 30;

    static DEVICE matrix_descriptor of(const void *panels, int panel_bytes) {
        return {(shared_address(panels) & 0x3ffff) / 16 | (uint32_t)panel_bytes / 16 << 16};
    }
    DEVICE matrix_descriptor operator+(int bytes) const {
        return {low + bytes / 16};
    }
    DEVICE uint64_t bits() const {
        return (uint64_t)HIGH << 32 | low;
    }
};

DEVICE void begin_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void commit_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int STILL_RUNNING>
DEVICE void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(STILL_RUNNING) : "memory");
}

/* The compiler does not know that products run on after their instruction, and must not move these registers' uses
 * across this point. */
template <int COUNT>
DEVICE void pin(float (&registers)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        asm volatile("" : "+f"(registers[i])::"memory");
}

template <int COUNT>
DEVICE void pin(uint32_t (&registers)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        asm volatile("" : "+r"(registers[i])::"memory");
}

#define SUMS_8(use, i)                                                                                                 \
    use(d[i]), use(d[i + 1]), use(d[i + 2]), use(d[i + 3]), use(d[i + 4]), use(d[i + 5]), use(d[i + 6]), use(d[i + 7])
#define SUMS_32(use, i) SUMS_8(use, i), SUMS_8(use, i + 8), SUMS_8(use, i + 16), SUMS_8(use, i + 24)
#define SUMS_N64(use) SUMS_32(use, 0)
#define SUMS_N128(use) SUMS_32(use, 0), SUMS_32(use, 32)
#define NAMES_N64                                                                                                      \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, "   \
    "%24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_N128                                                                                                     \
    NAMES_N64 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, " \
              "%52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define WGMMA_OF_TYPE(type, n, use, operands, ...)                                                                     \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" NAMES_N##n "}, " operands ";"    \
                 : SUMS_N##n(use)                                                                                      \
                 : __VA_ARGS__)
#define WGMMA(n, use, operands, ...)                                                                                   \
    if constexpr (COLUMNS == n && DTYPE == IOP_F16) WGMMA_OF_TYPE("f16", n, use, operands, __VA_ARGS__);               \
    if constexpr (COLUMNS == n && DTYPE == IOP_BF16) WGMMA_OF_TYPE("bf16", n, use, operands, __VA_ARGS__)

/* d [64, COLUMNS] = a [64, 16] * transpose(b [COLUMNS, 16]) */
template <int DTYPE, int COLUMNS>
DEVICE void start_scores(float *d, matrix_descriptor a, matrix_descriptor b) {
    WGMMA(64, "=f", "%32, %33, 0, 1, 1, 0, 0", "l"(a.bits()), "l"(b.bits()));
    WGMMA(128, "=f", "%64, %65, 0, 1, 1, 0, 0", "l"(a.bits()), "l"(b.bits()));
}

/* d += the same */
template <int DTYPE, int COLUMNS>
DEVICE void add_scores(float *d, matrix_descriptor a, matrix_descriptor b) {
    WGMMA(64, "+f", "%32, %33, 1, 1, 1, 0, 0", "l"(a.bits()), "l"(b.bits()));
    WGMMA(128, "+f", "%64, %65, 1, 1, 1, 0, 0", "l"(a.bits()), "l"(b.bits()));
}

/* d [64, COLUMNS] += a [64, 16], from registers, * b [16, COLUMNS] */
template <int DTYPE, int COLUMNS>
DEVICE void add_values(float *d, const uint32_t *a, matrix_descriptor b) {
    WGMMA(64, "+f", "{%32, %33, %34, %35}, %36, 1, 1, 1, 1", "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits()));
    WGMMA(128, "+f", "{%64, %65, %66, %67}, %68, 1, 1, 1, 1", "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]),
          "l"(b.bits()));
}
