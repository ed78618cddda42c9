#include "comm/wait.h"

#include <linux/futex.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SPIN_SECONDS 100e-6 /* a few times what sleeping and waking cost */
#define SPINS_PER_CLOCK 32
#define LOOK_SECONDS 20e-3     /* how often a sleeper looks for ranks that have ended or given up */
#define LINK_SPIN_SECONDS 1e-3 /* MPI moves nothing unless it is polled */

typedef enum fault_kind { FAULT_ENDED = 1, FAULT_LATE, FAULT_GAVE_UP } fault_kind;

/* A fault is one word, so that it can be published at once. */
typedef union fault {
    struct {
        uint8_t kind;
        uint8_t finder;
        uint8_t culprit;
        uint8_t last; /* at the end of the chain of ranks for which the culprit waits; itself if there is none */
    } is;
    uint32_t word;
} fault;

static atomic_uint *shared_fault(const iop_comm *comm) {
    return &iop_region(&comm->segment, 0)->fault;
}

static iop_status explain(const iop_comm *comm) {
    const fault f = {.word = comm->fault};
    if (f.is.kind == FAULT_GAVE_UP) return iop_fail(IOP_ERR_PEER, "rank %d failed and gave up", f.is.culprit);
    if (f.is.kind == FAULT_ENDED)
        return iop_fail(IOP_ERR_PEER, "rank %d has ended, or destroyed its communicator", f.is.culprit);
    char chain[64] = "";
    if (f.is.last != f.is.culprit) (void)snprintf(chain, sizeof chain, "; it was held up by rank %d", f.is.last);
    if (f.is.finder == comm->rank)
        return iop_fail(IOP_ERR_TIMEOUT, "rank %d did not arrive within %g s%s", f.is.culprit, comm->timeout, chain);
    return iop_fail(IOP_ERR_TIMEOUT, "rank %d did not arrive within the timeout of rank %d%s", f.is.culprit,
                    f.is.finder, chain);
}

/* The host's first fault stands: later ones are its consequences. */
static void record(iop_comm *comm, fault found) {
    unsigned earlier = 0;
    comm->fault = atomic_compare_exchange_strong(shared_fault(comm), &earlier, found.word) ? found.word : earlier;
    if (comm->local != iop_everyone(comm)) comm->transport->announce(comm->link, comm->fault);
}

static int32_t end_of_chain(const iop_comm *comm, int32_t rank) {
    for (iop_ranks seen = iop_only(comm->rank) | iop_only(rank); comm->local & iop_only(rank); seen |= iop_only(rank)) {
        const int32_t next = atomic_load(&comm->controls[rank]->awaited) - 1;
        if (next < 0 || (seen & iop_only(next))) break;
        rank = next;
    }
    return rank;
}

static fault fault_of(const iop_comm *comm, fault_kind kind, int32_t culprit) {
    return (fault){.is = {(uint8_t)kind, (uint8_t)comm->rank, (uint8_t)culprit, (uint8_t)end_of_chain(comm, culprit)}};
}

static iop_status fail_with(iop_comm *comm, fault found) {
    record(comm, found);
    return explain(comm);
}

iop_status iop_give_up(iop_comm *comm, iop_status status) {
    if (!comm->fault) record(comm, fault_of(comm, FAULT_GAVE_UP, comm->rank));
    return status;
}

bool iop_is_healthy(const iop_comm *comm) {
    return !comm->fault && comm->segment.base && !atomic_load(shared_fault(comm));
}

iop_status iop_check_health(iop_comm *comm) {
    if (comm->fault) return explain(comm);
    const fault shared = {.word = atomic_load_explicit(shared_fault(comm), memory_order_relaxed)};
    return shared.word ? fail_with(comm, shared) : IOP_OK;
}

/* The store and the load are sequentially consistent, as are the sleeper's increment and load. So either this rank
 * sees the sleeper, or the sleeper sees the round. */
void iop_publish(iop_comm *comm, iop_post *post, uint32_t round) {
    atomic_store(&post->round, round);
    if (atomic_load(&comm->controls[comm->rank]->sleepers))
        syscall(SYS_futex, &post->round, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static bool has_come(iop_post *post, uint32_t round) {
    return atomic_load_explicit(&post->round, memory_order_acquire) == round;
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb"); /* yield does nothing on most cores */
#endif
}

static bool spin(const iop_comm *comm, iop_post *post, uint32_t round, double *started) {
    for (;;) {
        for (int32_t i = 0; i < SPINS_PER_CLOCK; i++) {
            if (has_come(post, round)) return true;
            relax();
        }
        const double now = iop_now();
        if (*started == 0) *started = now;
        if (comm->crowded || now - *started > SPIN_SECONDS) return false;
    }
}

static void sleep_on(iop_control *owner, iop_post *post, uint32_t round, double seconds) {
    atomic_fetch_add(&owner->sleepers, 1);
    const uint32_t seen = atomic_load(&post->round);
    const struct timespec limit = {.tv_nsec = (long)(1e9 * fmax(0, seconds))};
    if (seen != round) syscall(SYS_futex, &post->round, FUTEX_WAIT, seen, &limit, NULL, 0);
    atomic_fetch_sub(&owner->sleepers, 1);
}

static void set_awaited(iop_comm *comm, int32_t rank) {
    atomic_store_explicit(&comm->controls[comm->rank]->awaited, rank + 1, memory_order_relaxed);
}

static iop_status sleep_until(iop_comm *comm, int32_t peer, iop_post *post, uint32_t round, double deadline) {
    for (;;) {
        sleep_on(comm->controls[peer], post, round, fmin(LOOK_SECONDS, deadline - iop_now()));
        if (has_come(post, round)) return IOP_OK;
        /* A rank may post and leave between two looks, so the post is read last. */
        const bool ended = iop_segment_is_abandoned(&comm->segment, iop_index_in(comm->local, peer));
        const bool late = iop_now() >= deadline, broken = atomic_load(shared_fault(comm));
        if (has_come(post, round)) return IOP_OK;
        if (broken) return iop_check_health(comm);
        if (ended || late) return fail_with(comm, fault_of(comm, ended ? FAULT_ENDED : FAULT_LATE, peer));
    }
}

iop_status iop_await_post(iop_comm *comm, int32_t peer, iop_post *post, uint32_t round, double *started) {
    if (spin(comm, post, round, started)) return IOP_OK;
    set_awaited(comm, peer);
    const iop_status status = sleep_until(comm, peer, post, round, *started + comm->timeout);
    set_awaited(comm, -1);
    return status;
}

static iop_status poll_until_done(iop_comm *comm, double *started) {
    for (;;) {
        iop_link_progress progress;
        const iop_status status = comm->transport->poll(comm->link, &progress);
        if (status != IOP_OK) return iop_give_up(comm, status);
        if (!progress.pending) return IOP_OK;
        if (progress.notice) return fail_with(comm, (fault){.word = progress.notice});
        IOP_TRY(iop_check_health(comm));
        const double now = iop_now();
        if (*started == 0) *started = now;
        const double waited = now - *started;
        if (waited >= comm->timeout) return fail_with(comm, fault_of(comm, FAULT_LATE, iop_lowest(progress.pending)));
        if (waited > LINK_SPIN_SECONDS) {
            set_awaited(comm, iop_lowest(progress.pending));
            iop_nap(fmin(waited / 32, 1e-3)); /* which adds little to a wait of any length */
        } else if (comm->crowded || waited > SPIN_SECONDS) {
            sched_yield();
        }
    }
}

iop_status iop_await_link(iop_comm *comm, double *started) {
    const iop_status status = poll_until_done(comm, started);
    if (atomic_load_explicit(&comm->controls[comm->rank]->awaited, memory_order_relaxed)) set_awaited(comm, -1);
    return status;
}
