/* The messages of a meeting, and the sockets that carry them. A socket's name is abstract: it is in no file system,
 * and goes when its process does. Functions that return an int give 0 or an errno. */
#ifndef IOP_COMM_NOTES_H
#define IOP_COMM_NOTES_H

#include <sched.h>
#include <stdbool.h>

#include "comm/ranks.h"

typedef enum iop_note_kind {
    IOP_NOTE_HELLO = 1, /* to the leader */
    IOP_NOTE_ROLL,      /* from it, after each arrival */
    IOP_NOTE_SEGMENT,   /* from it, with the file */
    IOP_NOTE_READY,     /* to it */
    IOP_NOTE_START,     /* from it */
    IOP_NOTE_FAILURE    /* either way, in place of any other */
} iop_note_kind;

typedef struct iop_note {
    int32_t kind;
    int32_t rank;         /* hello: the sender; failure: who failed first */
    iop_ranks members;    /* hello: all; roll: those who have arrived; segment: those with the receiver's CPUs */
    int64_t buffer_bytes; /* hello */
    int32_t status;       /* failure */
    int32_t crowded;      /* start */
    cpu_set_t cpus;       /* hello and ready */
    char text[384];       /* the library's version, or a failure's cause */
} iop_note;

/* EADDRINUSE if the name is taken. */
int iop_note_listen(const char *name, int *socket);

/* ECONNREFUSED if no one listens; EACCES if another user does. */
int iop_note_connect(const char *name, int *socket);

/* Does not wait. EAGAIN if no process of this user is there. */
int iop_note_accept(int listener, int *socket);

/* Does not wait. `file` is handed over too, unless it is -1. */
int iop_note_send(int socket, const iop_note *note, int file);

/* ETIMEDOUT at the deadline; EPIPE if the other end is gone. `file` is set only if one came. */
int iop_note_receive(int socket, double deadline, iop_note *note, int *file);

/* Gives the index of a socket that can be read. Those that are -1 are skipped. */
int iop_note_await(const int *sockets, int32_t count, double deadline, int32_t *ready);

/* Closes a descriptor unless it is -1, and makes it so. */
void iop_close(int *descriptor);

#endif
