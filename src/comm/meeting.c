/* The lowest rank leads. It listens under the meeting's name until all have said hello, hands them the segment's file,
 * and lets them start once each has reserved its own region. */
#include "comm/meeting.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "comm/notes.h"
#include "comm/placement.h"
#include "error.h"
#include "topology.h"

#define RETRY_SECONDS 2e-3

typedef struct attendance {
    const iop_meeting *meeting;
    iop_segment *segment;
    double deadline;
    int32_t leader;
    iop_ranks arrived;
    int sockets[IOP_COMM_MAX_RANKS];    /* to each rank; the leader listens on its own */
    cpu_set_t cpus[IOP_COMM_MAX_RANKS]; /* as far as this rank knows them */
    int newcomer;                       /* a socket whose hello has not been accepted */
    int file;
    iop_note failure; /* another rank's, if that is what ends the meeting */
    bool crowded;
} attendance;

static iop_ranks others(const attendance *a) {
    return a->arrived & ~iop_only(a->meeting->rank);
}

static iop_status explain(const attendance *a, int32_t rank, int error) {
    const iop_meeting *m = a->meeting;
    if (error == ETIMEDOUT) {
        const iop_ranks absent = m->members & ~a->arrived;
        return iop_fail(IOP_ERR_TIMEOUT, "rank %d did not come to the meeting \"%s\" within %g s",
                        absent ? iop_lowest(absent) : rank, m->name, m->timeout);
    }
    if (error == EPIPE) return iop_fail(IOP_ERR_PEER, "rank %d ended during the meeting \"%s\"", rank, m->name);
    IOP_REQUIRE(error != EACCES, "the name \"%s\" is held by another user", m->name);
    IOP_REQUIRE(error != EPROTO, "a rank of \"%s\" runs another version of the library", m->name);
    return iop_fail(error == ENOMEM || error == ENOBUFS ? IOP_ERR_NO_MEMORY : IOP_ERR_BACKEND,
                    "the socket of the meeting \"%s\" failed: %s", m->name, strerror(error));
}

static iop_status adopt_failure(attendance *a, const iop_note *note) {
    a->failure = *note;
    return iop_fail((iop_status)note->status, "%s (found by rank %d)", note->text, note->rank);
}

/* Takes the rank's next note of this kind. Rolls that come before it are noted. */
static iop_status expect(attendance *a, int32_t rank, iop_note_kind kind, iop_note *note) {
    for (;;) {
        const int error = iop_note_receive(a->sockets[rank], a->deadline, note, &a->file);
        if (error) return explain(a, rank, error);
        if (note->kind == IOP_NOTE_FAILURE) return adopt_failure(a, note);
        if (note->kind == (int32_t)kind) return IOP_OK;
        if (note->kind != IOP_NOTE_ROLL) return explain(a, rank, EPROTO);
        a->arrived = note->members;
    }
}

/* A rank that has gone is found, with its reason, when its answer is read. */
static iop_status tell(const attendance *a, int32_t rank, iop_note note, int file) {
    const int error = iop_note_send(a->sockets[rank], &note, file);
    return !error || error == EPIPE || error == ECONNRESET ? IOP_OK : explain(a, rank, error);
}

/* `sharers` are the ranks that divide this one's CPUs. */
static iop_status settle(attendance *a, iop_ranks sharers) {
    const iop_meeting *m = a->meeting;
    const iop_placement_options share = {.rank = iop_index_in(sharers, m->rank), .ranks = iop_rank_count(sharers)};
    if (m->placement) IOP_TRY(iop_bind_share(&share, m->placement));
    a->cpus[m->rank] = iop_allowed_cpus();
    if (a->segment->regions == 1) return iop_segment_allocate(a->segment);
    return iop_segment_attach(a->segment, m->folder, a->file, iop_index_in(m->members, m->rank));
}

static iop_status check_hello(const attendance *a, const iop_note *hello) {
    const iop_meeting *m = a->meeting;
    if (hello->kind != IOP_NOTE_HELLO || strcmp(hello->text, iop_version()) != 0) return explain(a, 0, EPROTO);
    IOP_REQUIRE(hello->members == m->members, "rank %d of \"%s\" expects %d ranks, but rank %d expects %d", hello->rank,
                m->name, iop_rank_count(hello->members), m->rank, iop_rank_count(m->members));
    IOP_REQUIRE((uint32_t)hello->rank < IOP_COMM_MAX_RANKS && (m->members & ~a->arrived & iop_only(hello->rank)),
                "two processes are rank %d of \"%s\"; give each job its own name", hello->rank, m->name);
    IOP_REQUIRE(hello->buffer_bytes == m->buffer_bytes,
                "buffer_bytes is %" PRId64 " on rank %d, but %" PRId64 " on rank %d", hello->buffer_bytes, hello->rank,
                m->buffer_bytes, m->rank);
    return IOP_OK;
}

static iop_status admit(attendance *a) {
    iop_note hello;
    int error = iop_note_accept(a->sockets[a->leader], &a->newcomer);
    if (!error) error = iop_note_receive(a->newcomer, a->deadline, &hello, &a->file);
    if (error == EAGAIN || error == EPIPE) {
        iop_close(&a->newcomer);
        return IOP_OK;
    }
    if (error) return explain(a, a->leader, error);
    IOP_TRY(check_hello(a, &hello));
    a->sockets[hello.rank] = a->newcomer;
    a->newcomer = -1;
    a->cpus[hello.rank] = hello.cpus;
    a->arrived |= iop_only(hello.rank);
    IOP_FOR_EACH_RANK(rank, others(a)) {
        IOP_TRY(tell(a, rank, (iop_note){.kind = IOP_NOTE_ROLL, .members = a->arrived}, -1));
    }
    return IOP_OK;
}

static iop_status admit_all(attendance *a) {
    while (a->arrived != a->meeting->members) {
        int32_t ready = a->leader;
        iop_note last_words;
        const int error = iop_note_await(a->sockets, IOP_COMM_MAX_RANKS, a->deadline, &ready);
        if (error) return explain(a, a->leader, error);
        IOP_TRY(ready == a->leader ? admit(a) : expect(a, ready, IOP_NOTE_FAILURE, &last_words));
    }
    iop_close(&a->sockets[a->leader]); /* before anyone can return, and meet under this name again */
    return IOP_OK;
}

static iop_ranks with_same_cpus(const attendance *a, int32_t rank) {
    iop_ranks same = 0;
    IOP_FOR_EACH_RANK(other, a->arrived) {
        if (CPU_EQUAL(&a->cpus[other], &a->cpus[rank])) same |= iop_only(other);
    }
    return same;
}

static iop_status lead(attendance *a) {
    IOP_TRY(admit_all(a));
    IOP_TRY(iop_segment_create_file(a->segment, a->meeting->folder, &a->file));
    IOP_FOR_EACH_RANK(rank, others(a)) {
        IOP_TRY(tell(a, rank, (iop_note){.kind = IOP_NOTE_SEGMENT, .members = with_same_cpus(a, rank)}, a->file));
    }
    IOP_TRY(settle(a, with_same_cpus(a, a->leader)));
    cpu_set_t all = a->cpus[a->leader];
    IOP_FOR_EACH_RANK(rank, others(a)) {
        iop_note ready;
        IOP_TRY(expect(a, rank, IOP_NOTE_READY, &ready));
        CPU_OR(&all, &all, &ready.cpus);
    }
    a->crowded = iop_rank_count(a->arrived) > CPU_COUNT(&all);
    IOP_FOR_EACH_RANK(rank, others(a)) {
        IOP_TRY(tell(a, rank, (iop_note){.kind = IOP_NOTE_START, .crowded = a->crowded}, -1));
    }
    return IOP_OK;
}

static iop_status follow(attendance *a) {
    iop_note note;
    IOP_TRY(expect(a, a->leader, IOP_NOTE_SEGMENT, &note));
    IOP_TRY(settle(a, note.members));
    IOP_TRY(tell(a, a->leader, (iop_note){.kind = IOP_NOTE_READY, .cpus = a->cpus[a->meeting->rank]}, -1));
    IOP_TRY(expect(a, a->leader, IOP_NOTE_START, &note));
    a->crowded = note.crowded;
    return IOP_OK;
}

/* Says hello and takes the answer. EPIPE means that the name's holder had just finished a meeting of its own. */
static int knock(attendance *a, iop_note *answer) {
    const iop_meeting *m = a->meeting;
    iop_note hello = {.kind = IOP_NOTE_HELLO,
                      .rank = m->rank,
                      .members = m->members,
                      .buffer_bytes = m->buffer_bytes,
                      .cpus = a->cpus[m->rank]};
    (void)snprintf(hello.text, sizeof hello.text, "%s", iop_version());
    int error = iop_note_connect(m->name, &a->sockets[a->leader]);
    if (!error) error = iop_note_send(a->sockets[a->leader], &hello, -1);
    if (!error) error = iop_note_receive(a->sockets[a->leader], a->deadline, answer, &a->file);
    if (error) iop_close(&a->sockets[a->leader]);
    return error == ECONNRESET ? EPIPE : error;
}

/* A leader that finds its name taken knocks like anyone else. That ends both meetings, since their ranks could mix. */
static iop_status attend(attendance *a) {
    const iop_meeting *m = a->meeting;
    if (a->segment->regions == 1) return settle(a, m->members);
    for (;; iop_nap(RETRY_SECONDS)) {
        int error = m->rank == a->leader ? iop_note_listen(m->name, &a->sockets[a->leader]) : EADDRINUSE;
        if (!error) return lead(a);
        iop_note answer = {0};
        if (error == EADDRINUSE) error = knock(a, &answer);
        if (!error && answer.kind == IOP_NOTE_FAILURE) return adopt_failure(a, &answer);
        if (!error) {
            a->arrived = answer.members;
            return follow(a);
        }
        if (error != ECONNREFUSED && error != EPIPE) return explain(a, a->leader, error);
        if (iop_now() >= a->deadline) return explain(a, a->leader, ETIMEDOUT);
    }
}

static void spread_failure(attendance *a, iop_status status) {
    if (!a->failure.kind) {
        const char *cause = strstr(iop_last_error(), ": "); /* behind the function's name */
        a->failure = (iop_note){.kind = IOP_NOTE_FAILURE, .rank = a->meeting->rank, .status = status};
        (void)snprintf(a->failure.text, sizeof a->failure.text, "%s", cause ? cause + 2 : "");
    }
    IOP_FOR_EACH_RANK(rank, a->meeting->members) {
        if (a->sockets[rank] >= 0) iop_note_send(a->sockets[rank], &a->failure, -1);
    }
    if (a->newcomer >= 0) iop_note_send(a->newcomer, &a->failure, -1);
}

iop_status iop_meet(const iop_meeting *meeting, iop_segment *segment, bool *crowded) {
    attendance a = {.meeting = meeting,
                    .segment = segment,
                    .deadline = iop_now() + meeting->timeout,
                    .leader = iop_lowest(meeting->members),
                    .arrived = iop_only(meeting->rank),
                    .newcomer = -1,
                    .file = -1};
    memset(a.sockets, -1, sizeof a.sockets);
    a.cpus[meeting->rank] = iop_allowed_cpus();
    *segment = iop_segment_layout(iop_rank_count(meeting->members), meeting->buffer_bytes);
    const iop_status status = attend(&a);
    if (status != IOP_OK) {
        spread_failure(&a, status);
        iop_segment_release(segment);
    }
    for (int32_t rank = 0; rank < IOP_COMM_MAX_RANKS; rank++)
        iop_close(&a.sockets[rank]);
    iop_close(&a.newcomer);
    iop_close(&a.file);
    *crowded = a.crowded;
    return status;
}
