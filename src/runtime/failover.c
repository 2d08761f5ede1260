/* Moves a session from a GPU that has failed to the next best device, if "auto" chose it. After a failed launch, CUDA
 * cannot be used again by the whole process. */
#include "runtime/session.h"

bool kiln_session_fail_over(kiln_session *session, kiln_status status, const kiln_error *cause) {
    kiln_device *failed = session->engine->device, *next = NULL;
    if (status != KILN_DEVICE_ERROR || !kiln_device_has_failed(failed)) return false;
    kiln_tuner_suspect_kernels(&session->engine->tuner);
    if (!kiln_device_is_automatic(failed) || session->options.keep_device) return false;
    kiln_engine engine = {&session->options, &session->cancelled};
    bool moves = !kiln_device_open("auto", &next, NULL);
    if (moves && !kiln_device_is_cpu(next))
        moves = !kiln_engine_start(&engine, next, session->cache, session->cpu.loader, NULL);
    moves = moves && KILN_APPEND(session->failed_devices, failed);
    if (moves) {
        kiln_log(&session->options.logger, KILN_LOG_WARNING, "%s stopped working (%s); going on with %s",
                 kiln_device_describe(failed)->id, cause->message, kiln_device_describe(next)->id);
        kiln_device_retain(failed);
        kiln_session_forget_plans(session);
        kiln_engine_stop(&session->gpu);
        session->gpu = engine;
        session->engine = engine.device ? &session->gpu : &session->cpu;
    } else {
        kiln_engine_stop(&engine);
    }
    kiln_device_release(next);
    return moves;
}
