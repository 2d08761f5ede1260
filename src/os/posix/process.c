#include "os/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CHILD_DESCRIPTORS = 4, SECOND_OUTPUT = 3, BUFFER_BYTES = 1 << 20 };

/* Moves a descriptor above those of the child, so that setting up one of them cannot overwrite another's source. */
static int lift(int descriptor) {
    const int lifted = fcntl(descriptor, F_DUPFD_CLOEXEC, CHILD_DESCRIPTORS);
    close(descriptor);
    return lifted;
}

/* A socket, because send() can decline SIGPIPE and write() cannot. */
static bool connect_input(kiln_child *child, int *theirs) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) return false;
    setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){BUFFER_BYTES}, sizeof(int));
    child->input = ends[0];
    child->has_input = true;
    return (*theirs = lift(ends[1])) >= 0;
}

static bool connect_output(FILE **ours, int *theirs) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC)) return false;
    fcntl(ends[0], F_SETPIPE_SZ, BUFFER_BYTES);
    *theirs = lift(ends[1]);
    *ours = fdopen(ends[0], "rb");
    if (!*ours) close(ends[0]);
    return *ours && *theirs >= 0;
}

static bool connect_messages(kiln_child *child, int *theirs) {
    if (!(child->messages = tmpfile())) return false;
    fcntl(fileno(child->messages), F_SETFD, FD_CLOEXEC);
    return (*theirs = fcntl(fileno(child->messages), F_DUPFD_CLOEXEC, CHILD_DESCRIPTORS)) >= 0;
}

/* Yields an errno, or 0. */
static int spawn(kiln_child *child, const char *const *arguments, const int *theirs) {
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    int failure = posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    for (int i = 0; i < CHILD_DESCRIPTORS && !failure; i++)
        failure = theirs[i] >= 0 ? posix_spawn_file_actions_adddup2(&actions, theirs[i], i)
                                 : posix_spawn_file_actions_addopen(&actions, i, "/dev/null", O_RDWR, 0);
    pid_t id;
    if (!failure) failure = posix_spawnp(&id, arguments[0], &actions, &attributes, (char *const *)arguments, environ);
    if (!failure) child->id = id;
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return failure;
}

bool kiln_child_start(kiln_child *child, const char *const *arguments, unsigned connections) {
    *child = (kiln_child){0};
    int theirs[CHILD_DESCRIPTORS] = {-1, -1, -1, -1};
    bool connected = connect_messages(child, &theirs[STDERR_FILENO]);
    if (connected && connections & KILN_CHILD_INPUT) connected = connect_input(child, &theirs[STDIN_FILENO]);
    if (connected && connections & KILN_CHILD_OUTPUT)
        connected = connect_output(&child->output, &theirs[STDOUT_FILENO]);
    if (connected && connections & KILN_CHILD_SECOND_OUTPUT)
        connected = connect_output(&child->second_output, &theirs[SECOND_OUTPUT]);
    const int failure = connected ? spawn(child, arguments, theirs) : errno;
    for (int i = 0; i < CHILD_DESCRIPTORS; i++)
        if (theirs[i] >= 0) close(theirs[i]);
    if (failure) kiln_child_close(child);
    errno = failure;
    return !failure;
}

bool kiln_child_write(kiln_child *child, const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        const ssize_t count = send(child->input, (const char *)bytes + done, size - done, MSG_NOSIGNAL);
        if (count < 0 && errno != EINTR) return false;
        if (count > 0) done += (size_t)count;
    }
    return true;
}

bool kiln_child_wait(kiln_child *child, bool block) {
    if (child->has_input) close(child->input);
    child->has_input = false;
    while (child->id) {
        int status = 0; /* it stays so if this process ignores SIGCHLD, and the system has taken the status */
        const pid_t ended = waitpid((pid_t)child->id, &status, block ? 0 : WNOHANG);
        if (!ended) return false;
        if (ended < 0 && errno == EINTR) continue;
        child->id = 0;
        child->exit_status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
        rewind(child->messages);
    }
    return true;
}

void kiln_child_close(kiln_child *child) {
    if (child->id) kill((pid_t)child->id, SIGKILL);
    kiln_child_wait(child, true);
    if (child->output) fclose(child->output);
    if (child->second_output) fclose(child->second_output);
    if (child->messages) fclose(child->messages);
    *child = (kiln_child){0};
}
