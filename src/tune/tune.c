#include "tune/tune.h"

kiln_status kiln_tune(kiln_runtime *runtime, const kiln_session_options *options, kiln_task *tasks, size_t count,
                      kiln_error *err) {
    (void)options;
    for (size_t i = 0; i < count; i++) KILN_TRY(kiln_task_estimate(runtime, &tasks[i], err));
    return KILN_OK;
}
