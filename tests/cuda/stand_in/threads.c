/* Each warp, and each warpgroup, runs for as long as it can before the next has a turn, and odd blocks take their warps
 * in reverse. So a missing barrier gives a wrong result on every run. */
#include "threads.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

enum { STACK_BYTES = 256 << 10, WARP = 32, WARPGROUP = 4 /* warps */ };

typedef struct fibre {
    void *resume[5]; /* __builtin_setjmp() switches stacks with no system call, and unseen by sanitizers */
    bool created;
    enum { READY, WAITING, AWAITING, DONE } state;
    unsigned meeting_size;
    void (*combine)(void **all);
    int (*ready)(void *user);
} fibre;

static const stand_in_launch *running;
static stand_in_machine machine;
static fibre fibres[STAND_IN_MAX_THREADS], scheduler;
static void *offered[STAND_IN_MAX_THREADS];

void stand_in_fault(const char *what) {
    fprintf(stderr, "CUDA stand-in: %s\n", what);
    abort();
}

static size_t page_size(void) { return (size_t)sysconf(_SC_PAGESIZE); }
static size_t round_up(size_t size, size_t step) { return (size + step - 1) / step * step; }

void *stand_in_allocate(size_t bytes, size_t alignment) {
    const size_t page = page_size(), span = round_up(bytes, page);
    char *pages = mmap(NULL, span + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages + page, span, PROT_READ | PROT_WRITE)) return NULL;
    return memset(pages + page + span - round_up(bytes, alignment), 0xff, bytes);
}

void stand_in_free(void *memory, size_t bytes) {
    const size_t page = page_size();
    munmap((char *)memory - (uintptr_t)memory % page - page, round_up(bytes, page) + 2 * page);
}

__attribute__((noinline)) static void jump_to(fibre *to) { __builtin_longjmp(to->resume, 1); }

__attribute__((noinline)) static void leave(fibre *self) {
    if (!__builtin_setjmp(self->resume)) jump_to(&scheduler);
}

static void fibre_main(void) {
    for (;;) {
        running->kernel->run_thread(&machine, running->arguments);
        fibres[machine.thread.x].state = DONE;
        leave(&fibres[machine.thread.x]);
    }
}

__attribute__((noinline)) static void create(fibre *self) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stand_in_allocate(STACK_BYTES, 16), .ss_size = STACK_BYTES};
    if (!context.uc_stack.ss_sp) stand_in_fault("no memory for a stack");
    makecontext(&context, fibre_main, 0);
    self->created = true;
    setcontext(&context);
}

__attribute__((noinline)) static void enter(unsigned thread) {
    machine.thread.x = thread;
    if (__builtin_setjmp(scheduler.resume)) return;
    if (!fibres[thread].created) create(&fibres[thread]);
    jump_to(&fibres[thread]);
}

static void meet(unsigned size, void *mine, void (*combine)(void **all)) {
    fibre *self = &fibres[machine.thread.x];
    offered[machine.thread.x] = mine;
    self->state = WAITING;
    self->meeting_size = size;
    self->combine = combine;
    leave(self);
}

static void await(int (*ready)(void *user), void *user) {
    if (ready(user)) return;
    fibre *self = &fibres[machine.thread.x];
    offered[machine.thread.x] = user;
    self->state = AWAITING;
    self->ready = ready;
    leave(self);
}

/* Ends the meeting that `thread` waits at, if all have come. Only a block's barrier does without threads that ended. */
static bool release(unsigned thread) {
    const fibre *model = &fibres[thread];
    const unsigned size = model->meeting_size ? model->meeting_size : running->threads, first = thread / size * size;
    if (first + size > running->threads) stand_in_fault("a warp or warpgroup is not whole");
    for (const fibre *other = fibres + first; other < fibres + first + size; other++) {
        if (other->state == DONE && !model->meeting_size) continue;
        if (other->state != WAITING || other->meeting_size != model->meeting_size) return false;
        if (other->combine != model->combine) stand_in_fault("threads met at different instructions");
    }
    if (model->combine) model->combine(offered + first);
    for (fibre *other = fibres + first; other < fibres + first + size; other++)
        if (other->state == WAITING) other->state = READY;
    return true;
}

/* Returns whether anything happened. */
static bool run_warp(unsigned first) {
    const unsigned end = first + WARP < running->threads ? first + WARP : running->threads;
    for (bool progressed = false;; progressed = true) {
        unsigned waiting = end;
        for (unsigned thread = first; thread < end; thread++) {
            if (fibres[thread].state == AWAITING && fibres[thread].ready(offered[thread])) fibres[thread].state = READY;
            if (fibres[thread].state == READY) enter(thread), progressed = true;
            if (fibres[thread].state == WAITING) waiting = thread;
        }
        if (waiting == end || !release(waiting)) return progressed;
    }
}

static void run_block(bool reversed) {
    const stand_in_kernel *kernel = running->kernel;
    const unsigned warps = (running->threads + WARP - 1) / WARP;
    memset(machine.shared, 0xff, machine.shared_bytes);
    if (kernel->static_shared) memset(kernel->static_shared, 0xff, kernel->static_shared_end - kernel->static_shared);
    for (unsigned thread = 0; thread < running->threads; thread++) fibres[thread].state = READY;
    /* After any progress, the turn goes back to the start of the warpgroup; after a round with none, the block is over.
     */
    for (unsigned turn = 0, idle = 0; idle < warps;) {
        const bool progressed = run_warp((reversed ? warps - 1 - turn : turn) * WARP);
        idle = progressed ? 0 : idle + 1;
        turn = progressed ? turn - turn % WARPGROUP : (turn + 1) % warps;
    }
    for (unsigned thread = 0; thread < running->threads; thread++)
        if (fibres[thread].state != DONE) stand_in_fault("a thread waits for others that never come");
}

void stand_in_run(const stand_in_launch *launch) {
    if (launch->library_call) {
        launch->library_call(launch->arguments);
        return;
    }
    running = launch;
    machine = (stand_in_machine){.shared = stand_in_allocate(launch->shared_bytes, 16),
                                 .shared_bytes = launch->shared_bytes,
                                 .threads = launch->threads,
                                 .early = launch->early,
                                 .meet = meet,
                                 .await = await,
                                 .fault = stand_in_fault};
    if (!machine.shared) stand_in_fault("no memory to share");
    stand_in_index *block = &machine.block;
    for (block->z = 0; block->z < launch->grid.z; block->z++)
        for (block->y = 0; block->y < launch->grid.y; block->y++)
            for (block->x = 0; block->x < launch->grid.x; block->x++) run_block(block->x % 2);
    stand_in_free(machine.shared, launch->shared_bytes);
}
