#include "comm/notes.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "inferop/comm.h"

typedef union file_room {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} file_room;

void iop_close(int *descriptor) {
    if (*descriptor >= 0) close(*descriptor);
    *descriptor = -1;
}

static int close_with(int *descriptor, int error) {
    iop_close(descriptor);
    return error;
}

static socklen_t address_of(const char *name, struct sockaddr_un *address) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    const int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "inferop/%u/%s", geteuid(), name);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static int new_socket(void) {
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

/* Abstract names have no permissions, so both ends ask who the other is. */
static bool is_same_user(int socket) {
    struct ucred other;
    socklen_t size = sizeof other;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &other, &size) == 0 && other.uid == geteuid();
}

int iop_note_listen(const char *name, int *socket) {
    struct sockaddr_un address;
    const socklen_t size = address_of(name, &address);
    *socket = new_socket();
    if (*socket < 0 || bind(*socket, (struct sockaddr *)&address, size) || listen(*socket, 2 * IOP_COMM_MAX_RANKS))
        return close_with(socket, errno);
    return 0;
}

int iop_note_connect(const char *name, int *socket) {
    struct sockaddr_un address;
    const socklen_t size = address_of(name, &address);
    *socket = new_socket();
    if (*socket < 0 || connect(*socket, (struct sockaddr *)&address, size))
        return close_with(socket, errno == EAGAIN ? ECONNREFUSED : errno);
    return is_same_user(*socket) ? 0 : close_with(socket, EACCES);
}

int iop_note_accept(int listener, int *socket) {
    *socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (*socket < 0) return errno == ECONNABORTED || errno == EINTR ? EAGAIN : errno;
    return is_same_user(*socket) ? 0 : close_with(socket, EAGAIN);
}

int iop_note_send(int socket, const iop_note *note, int file) {
    file_room room = {.header = {.cmsg_len = CMSG_LEN(sizeof file), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    memcpy(room.bytes + CMSG_LEN(0), &file, sizeof file);
    struct iovec body = {(void *)note, sizeof *note};
    const struct msghdr message = {.msg_iov = &body,
                                   .msg_iovlen = 1,
                                   .msg_control = file < 0 ? NULL : &room,
                                   .msg_controllen = file < 0 ? 0 : sizeof room};
    return sendmsg(socket, &message, MSG_NOSIGNAL) < 0 ? errno : 0;
}

int iop_note_await(const int *sockets, int32_t count, double deadline, int32_t *ready) {
    struct pollfd polled[IOP_COMM_MAX_RANKS];
    nfds_t open = 0;
    for (int32_t i = 0; i < count; i++) {
        if (sockets[i] >= 0) polled[open++] = (struct pollfd){.fd = sockets[i], .events = POLLIN};
    }
    for (;;) {
        const double left = deadline - iop_now();
        const int found = poll(polled, open, (int)ceil(1000 * fmin(fmax(left, 0), 3600)));
        if (found > 0) break;
        if (found < 0 && errno != EINTR) return errno;
        if (left <= 0) return ETIMEDOUT;
    }
    for (int32_t i = 0, at = 0; i < count; i++) {
        if (sockets[i] >= 0 && polled[at++].revents) *ready = i;
    }
    return 0;
}

int iop_note_receive(int socket, double deadline, iop_note *note, int *file) {
    int32_t ready;
    const int error = iop_note_await(&socket, 1, deadline, &ready);
    if (error) return error;
    file_room room = {0};
    struct iovec body = {note, sizeof *note};
    struct msghdr message = {.msg_iov = &body, .msg_iovlen = 1, .msg_control = &room, .msg_controllen = sizeof room};
    ssize_t size = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
    /* An end that closes with notes unread causes one reset. Its own last note is still to be had. */
    if (size < 0 && errno == ECONNRESET) size = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
    if (size <= 0) return size == 0 ? EPIPE : errno;
    if (message.msg_controllen >= CMSG_LEN(sizeof *file)) {
        iop_close(file);
        memcpy(file, room.bytes + CMSG_LEN(0), sizeof *file);
    }
    if (message.msg_flags & MSG_CTRUNC) return EMFILE;
    if (size != sizeof *note || (message.msg_flags & MSG_TRUNC)) return EPROTO;
    note->text[sizeof note->text - 1] = '\0';
    return 0;
}
