/* PoCL 3.1 keeps several versions of a kernel's machine code, and when a launch ends, it releases whichever was looked
 * up last. If another thread has looked up another version meanwhile, it aborts. So on PoCL, whatever looks code up
 * waits its turn, process-wide. One launch fills the cores anyway. */
#include "backends/opencl/context.h"
#include "os/thread.h"

static kiln_mutex lock;
static cl_command_queue running; /* the one queue that may have unfinished launches */

kiln_status opencl_begin_turn(const kiln_context *context, cl_command_queue queue, kiln_error *err) {
    if (!context->pocl) return KILN_OK;
    kiln_mutex_lock(&lock);
    const kiln_status status = running && running != queue ? CL(err, clFinish, running) : KILN_OK;
    if (status)
        kiln_mutex_unlock(&lock);
    else
        running = queue;
    return status;
}

void opencl_end_turn(const kiln_context *context) {
    if (context->pocl) kiln_mutex_unlock(&lock);
}

void opencl_leave_turns(const kiln_context *context) {
    kiln_mutex_lock(&lock);
    if (running == context->queue) running = NULL;
    kiln_mutex_unlock(&lock);
}
