/* Creating, splitting and destroying communicators. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "comm/meeting.h"
#include "comm/pieces.h"
#include "comm/wait.h"
#include "context.h"
#include "isa.h"
#include "registry.h"

#define DEFAULT_BUFFER_BYTES (INT64_C(512) << 10)
#define BUFFER_UNIT (IOP_COMM_MAX_RANKS * IOP_LINE)
#define LARGEST_BUFFER_BYTES (INT64_C(64) << 20)
#define DEFAULT_TIMEOUT 300

/* What a rank tells the others, for a new group to be formed. */
typedef struct card {
    uint64_t host;
    int32_t color, key;
    char name[IOP_COMM_NAME_SIZE]; /* of the meeting, should this rank lead one */
} card;

iop_status iop_comm_enter(const char *name, iop_comm *comm) {
    iop_enter(name);
    IOP_REQUIRE(comm, "comm is NULL");
    return iop_check_health(comm);
}

static iop_status make_name(char name[IOP_COMM_NAME_SIZE]) {
    uint64_t bits[2];
    if (getentropy(bits, sizeof bits) != 0)
        return iop_fail(IOP_ERR_BACKEND, "the system gives no random bytes: %s", strerror(errno));
    (void)snprintf(name, IOP_COMM_NAME_SIZE, "%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);
    return IOP_OK;
}

iop_status iop_comm_unique_name(char name[IOP_COMM_NAME_SIZE]) {
    iop_enter("comm_unique_name");
    IOP_REQUIRE(name, "name is NULL");
    return make_name(name);
}

static const char *first_given(const char *option, const char *variable, const char *fallback) {
    const char *value = option ? option : secure_getenv(variable);
    return option || (value && *value) ? value : fallback;
}

static iop_status read_timeout(double seconds, double *timeout) {
    IOP_REQUIRE(seconds >= 0, "timeout is %g, expected a positive number of seconds, or 0 for the default", seconds);
    *timeout = seconds > 0 ? seconds : DEFAULT_TIMEOUT;
    return IOP_OK;
}

static iop_status check_transport_options(const iop_comm_options *o) {
    if (o->transport == IOP_TRANSPORT_MPI) {
        IOP_REQUIRE(!o->name && !o->rank && !o->ranks, "name, rank or ranks is set, but MPI decides those");
        return IOP_OK;
    }
    IOP_REQUIRE(o->transport == IOP_TRANSPORT_SHARED_MEMORY, "transport is %d, expected an iop_transport",
                o->transport);
    IOP_REQUIRE(!o->mpi_comm && !o->host, "mpi_comm or host is set, but the transport is not MPI");
    IOP_REQUIRE(o->ranks >= 1 && o->ranks <= IOP_COMM_MAX_RANKS, "ranks is %d, expected 1 to %d", o->ranks,
                IOP_COMM_MAX_RANKS);
    IOP_REQUIRE(o->rank >= 0 && o->rank < o->ranks, "rank is %d, expected 0 to %d", o->rank, o->ranks - 1);
    IOP_REQUIRE(o->name && *o->name && strlen(o->name) < IOP_COMM_NAME_SIZE,
                "name is \"%.80s\", expected 1 to %d bytes", o->name ? o->name : "", IOP_COMM_NAME_SIZE - 1);
    return IOP_OK;
}

static iop_status read_options(const iop_comm_options *theirs, iop_comm_options *o) {
    IOP_TRY(iop_struct_read("options", theirs, o, sizeof *o));
    IOP_REQUIRE(o->reserved == 0, "reserved is %d, expected 0", o->reserved);
    IOP_TRY(check_transport_options(o));
    IOP_TRY(read_timeout(o->timeout, &o->timeout));
    if (o->placement) IOP_TRY(iop_struct_check_output("placement", o->placement));
    if (o->buffer_bytes == 0) o->buffer_bytes = DEFAULT_BUFFER_BYTES;
    IOP_REQUIRE(o->buffer_bytes > 0 && o->buffer_bytes <= LARGEST_BUFFER_BYTES && o->buffer_bytes % BUFFER_UNIT == 0,
                "buffer_bytes is %" PRId64 ", expected a multiple of %" PRId64 " up to %" PRId64, o->buffer_bytes,
                BUFFER_UNIT, LARGEST_BUFFER_BYTES);
    o->folder = first_given(o->folder, "IOP_SHM_FOLDER", "/dev/shm");
    IOP_REQUIRE(*o->folder && strlen(o->folder) < PATH_MAX, "folder is \"%.80s\", expected a path", o->folder);
    o->host = first_given(o->host, "IOP_HOST", "");
    return IOP_OK;
}

/* A backend without instruction sets of its own gets the generic kernels. */
static uint32_t features_of(const iop_context *ctx) {
    iop_isa_choice choice;
    return iop_choose_isa(iop_this_machine(), ctx->instance.isa, &choice) == IOP_OK ? choice.features : 0;
}

/* NULL after a failure. */
static iop_comm *new_comm(iop_context *ctx, int64_t buffer_bytes, double timeout, const char *folder) {
    iop_comm *comm = calloc(1, sizeof *comm);
    if (!comm) {
        iop_fail(IOP_ERR_NO_MEMORY, "cannot allocate a communicator");
        return NULL;
    }
    comm->ctx = ctx;
    comm->sum = iop_choose_sum(features_of(ctx));
    comm->buffer_bytes = buffer_bytes;
    comm->timeout = timeout;
    comm->segment.lock_file = -1;
    (void)snprintf(comm->folder, sizeof comm->folder, "%s", folder);
    return comm;
}

static void use_segment(iop_comm *comm, iop_segment segment, iop_ranks local) {
    iop_segment_release(&comm->segment);
    comm->segment = segment;
    comm->local = local;
    IOP_FOR_EACH_RANK(rank, local) {
        comm->controls[rank] = iop_region(&segment, iop_index_in(local, rank));
    }
}

static iop_status meet(iop_comm *comm, const char *name, iop_ranks local, iop_placement *placement,
                       iop_segment *segment) {
    const iop_meeting meeting = {name, comm->folder, placement, local, comm->rank, comm->buffer_bytes, comm->timeout};
    return iop_meet(&meeting, segment, &comm->crowded);
}

/* If there is a link, a last round through it makes one host's failure that of all. */
static iop_status share_memory(iop_comm *comm, const char *name, iop_ranks local, iop_placement *placement) {
    iop_segment segment;
    iop_status status = meet(comm, name, local, placement, &segment);
    if (comm->link && status == IOP_ERR_TIMEOUT) return iop_give_up(comm, status);
    if (comm->link) IOP_TRY_OR_REFUSE(comm, status);
    IOP_TRY(status);
    comm->signature = (iop_signature){.call = IOP_CALL_BARRIER};
    if (comm->link) status = iop_offer_all(comm, 0);
    if (status == IOP_OK)
        use_segment(comm, segment, local);
    else
        iop_segment_release(&segment);
    return status;
}

/* Until a host's ranks have met, each takes itself to be alone there. */
static iop_status start_alone(iop_comm *comm) {
    iop_segment segment = iop_segment_layout(1, comm->buffer_bytes);
    IOP_TRY(iop_segment_allocate(&segment));
    use_segment(comm, segment, iop_only(comm->rank));
    return IOP_OK;
}

static iop_status swap_cards(iop_comm *comm, iop_call_kind call, card own, card *cards) {
    IOP_TRY_OR_REFUSE(comm, make_name(own.name));
    memcpy(iop_outbox(comm), &own, sizeof own);
    comm->signature = (iop_signature){.call = (int32_t)call, .elements = comm->buffer_bytes};
    IOP_TRY(iop_offer_all(comm, sizeof own));
    for (int32_t rank = 0; rank < comm->ranks; rank++)
        memcpy(&cards[rank], comm->received[rank], sizeof own);
    return IOP_OK;
}

static uint64_t digest_text(uint64_t digest, const char *text) {
    do {
        digest = iop_digest(digest, (unsigned char)*text);
    } while (*text++);
    return digest;
}

/* Equal for processes that can meet: those of one user, under one kernel, in one network namespace. */
static uint64_t identify_host(const char *label) {
    char host[256] = "", boot[64] = "";
    gethostname(host, sizeof host - 1);
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (file && !fgets(boot, sizeof boot, file)) boot[0] = '\0';
    if (file) (void)fclose(file);
    struct stat network = {0};
    stat("/proc/self/ns/net", &network);
    return digest_text(digest_text(digest_text(iop_digest(geteuid(), network.st_ino), host), boot), label);
}

static iop_status load_transport(const iop_transport_table **table) {
    void *symbol;
    iop_transport_entry_fn *entry;
    IOP_TRY(iop_load_symbol("transport", "mpi", "iop_transport_entry", &symbol));
    memcpy(&entry, &symbol, sizeof symbol);
    *table = entry(&iop_host_table);
    if ((*table)->abi == IOP_TRANSPORT_ABI) return IOP_OK;
    return iop_fail(IOP_ERR_UNSUPPORTED, "the mpi plug-in was built for ABI %" PRId64 ", expected %d", (*table)->abi,
                    IOP_TRANSPORT_ABI);
}

static iop_status open_over_mpi(iop_comm *comm, const iop_comm_options *o) {
    IOP_TRY(load_transport(&comm->transport));
    IOP_TRY(comm->transport->open(o->mpi_comm, IOP_LINE + o->buffer_bytes, o->timeout, &comm->link));
    comm->rank = comm->link->rank;
    comm->ranks = comm->link->ranks;
    IOP_TRY(start_alone(comm));
    card cards[IOP_COMM_MAX_RANKS];
    IOP_TRY(swap_cards(comm, IOP_CALL_CREATE, (card){.host = identify_host(o->host)}, cards));
    iop_ranks local = iop_only(comm->rank);
    IOP_FOR_EACH_RANK(rank, iop_others(comm)) {
        if (cards[rank].host == cards[comm->rank].host) local |= iop_only(rank);
    }
    return share_memory(comm, cards[iop_lowest(local)].name, local, o->placement);
}

static iop_status open_by_name(iop_comm *comm, const iop_comm_options *o) {
    comm->rank = o->rank;
    comm->ranks = o->ranks;
    return share_memory(comm, o->name, iop_everyone(comm), o->placement);
}

static iop_status hand_over(iop_comm *made, iop_status status, iop_comm **comm) {
    if (status == IOP_OK && made) status = iop_choose_staging(made, iop_choose_stream(features_of(made->ctx)));
    if (status == IOP_OK)
        *comm = made;
    else
        iop_comm_destroy(made);
    return status;
}

iop_status iop_comm_create(iop_context *ctx, const iop_comm_options *options, iop_comm **comm) {
    iop_enter("comm_create");
    IOP_REQUIRE(comm, "comm is NULL");
    *comm = NULL;
    IOP_REQUIRE(ctx, "ctx is NULL");
    iop_comm_options o;
    IOP_TRY(read_options(options, &o));
    if (ctx->backend.device)
        return iop_fail(IOP_ERR_UNSUPPORTED, "backend %s has a device, but a communicator moves only the host's memory",
                        ctx->backend.name);
    iop_comm *made = new_comm(ctx, o.buffer_bytes, o.timeout, o.folder);
    if (!made) return IOP_ERR_NO_MEMORY;
    return hand_over(made, (o.transport == IOP_TRANSPORT_MPI ? open_over_mpi : open_by_name)(made, &o), comm);
}

/* The place of a rank among those of its color. */
static int32_t rank_in_part(const iop_comm *comm, const card *cards, int32_t rank) {
    int32_t before = 0;
    for (int32_t other = 0; other < comm->ranks; other++) {
        before += cards[other].color == cards[rank].color &&
                  (cards[other].key < cards[rank].key || (cards[other].key == cards[rank].key && other < rank));
    }
    return before;
}

static iop_status open_part(const iop_comm *comm, const card *cards, iop_comm *part) {
    const char *names[IOP_COMM_MAX_RANKS] = {0};
    part->rank = rank_in_part(comm, cards, comm->rank);
    iop_ranks local = iop_only(part->rank);
    IOP_FOR_EACH_RANK(rank, iop_everyone(comm)) {
        if (cards[rank].color != cards[comm->rank].color) continue;
        const int32_t place = rank_in_part(comm, cards, rank);
        names[place] = cards[rank].name;
        if (comm->local & iop_only(rank)) local |= iop_only(place);
        part->ranks++;
    }
    if (part->link) IOP_TRY(start_alone(part));
    IOP_TRY(share_memory(part, names[iop_lowest(local)], local, NULL));
    part->crowded |= comm->crowded;
    return IOP_OK;
}

/* `part` is NULL for a rank that joins none. */
static iop_status split(iop_comm *comm, int32_t color, int32_t key, iop_comm *part) {
    card cards[IOP_COMM_MAX_RANKS] = {0};
    IOP_TRY(swap_cards(comm, IOP_CALL_SPLIT, (card){.color = color, .key = key}, cards));
    iop_link *link = NULL;
    iop_status status = comm->link ? comm->transport->split(comm->link, color, key, &link) : IOP_OK;
    if (status != IOP_OK) return iop_give_up(comm, status);
    if (!part) return IOP_OK;
    part->transport = comm->transport;
    part->link = link;
    return open_part(comm, cards, part);
}

iop_status iop_comm_split(iop_comm *comm, int32_t color, int32_t key, iop_comm **part) {
    if (part) *part = NULL;
    IOP_TRY(iop_comm_enter("comm_split", comm));
    if (!part) return iop_refuse(comm, iop_fail(IOP_ERR_INVALID, "part is NULL"));
    iop_comm *made = color < 0 ? NULL : new_comm(comm->ctx, comm->buffer_bytes, comm->timeout, comm->folder);
    if (color >= 0 && !made) return iop_refuse(comm, IOP_ERR_NO_MEMORY);
    return hand_over(made, split(comm, color, key, made), part);
}

void iop_comm_destroy(iop_comm *comm) {
    if (!comm) return;
    if (comm->link) comm->transport->close(comm->link, iop_is_healthy(comm));
    iop_segment_release(&comm->segment);
    free(comm);
}

void iop_comm_abort(iop_comm *comm) {
    if (comm) iop_give_up(comm, IOP_OK);
}

iop_status iop_comm_get_info(const iop_comm *comm, iop_comm_info *info) {
    iop_enter("comm_get_info");
    IOP_REQUIRE(comm, "comm is NULL");
    IOP_TRY(iop_struct_check_output("info", info));
    const iop_comm_info ours = {.shared_bytes = comm->segment.regions > 1 ? iop_segment_bytes(&comm->segment) : 0,
                                .buffer_bytes = comm->buffer_bytes,
                                .timeout = comm->timeout,
                                .transport = comm->link ? IOP_TRANSPORT_MPI : IOP_TRANSPORT_SHARED_MEMORY,
                                .rank = comm->rank,
                                .ranks = comm->ranks,
                                .local_rank = iop_index_in(comm->local, comm->rank),
                                .local_ranks = iop_rank_count(comm->local)};
    iop_struct_write(info, &ours, sizeof ours);
    return IOP_OK;
}

iop_status iop_comm_set_timeout(iop_comm *comm, double seconds) {
    iop_enter("comm_set_timeout");
    IOP_REQUIRE(comm, "comm is NULL");
    return read_timeout(seconds, &comm->timeout);
}
