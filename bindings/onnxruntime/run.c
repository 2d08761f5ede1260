/* Runs: names become indices, and values become kiln's tensors and back. */
#include "run_options.h"
#include "session.h"

#include "os/detached.h"
#include "os/system.h"

#include <inttypes.h>

/* Run's arguments. */
typedef struct request {
    OrtSession *session;
    const OrtRunOptions *options;
    const char *const *input_names;
    const OrtValue *const *inputs;
    size_t input_count;
    const char *const *output_names;
    size_t output_count;
    OrtValue **outputs;
} request;

/* The same for kiln. The arrays are one zeroed block. */
typedef struct arguments {
    const ort_variant *variant;
    kiln_tensor **inputs; /* the model's, then one for each default */
    size_t input_count;
    kiln_tensor **outputs;
    OrtValue **results; /* for the outputs that kiln made */
    size_t *wanted;
    bool *replaced; /* for each default */
    bool wants_all; /* all outputs, in the model's order */
} arguments;

static OrtStatus *about(OrtStatus *status, const char *what, const char *name) {
    if (!status) return NULL;
    OrtStatus *named = ort_fail(ort_GetErrorCode(status), "%s \"%s\": %s", what, name, ort_GetErrorMessage(status));
    ort_ReleaseStatus(status);
    return named;
}

/* ---- Inputs ---- */

/* A default's index comes after those of the inputs. */
static OrtStatus *find_input(OrtSession *session, size_t position, const char *name, size_t *index) {
    const kiln_model *model = session->main.model;
    atomic_size_t *hint = &session->input_hints[position < session->input_count ? position : session->input_count];
    *index = atomic_load_explicit(hint, memory_order_relaxed);
    if (name && *index < session->input_count && !strcmp(kiln_model_input(model, *index)->name, name)) return NULL;
    kiln_error err;
    if (!kiln_model_find_input(model, name, index, &err)) {
        atomic_store_explicit(hint, *index, memory_order_relaxed);
        return NULL;
    }
    for (size_t i = 0; name && i < session->default_count; i++) {
        *index = session->input_count + i;
        if (!strcmp(kiln_model_default(model, i)->name, name)) return NULL;
    }
    return ort_from_error(&err);
}

static OrtStatus *check_fixed_sizes(const OrtSession *session, const kiln_port *port, const OrtValue *value) {
    if (!session->sizes_by_name.keys.count && !session->sizes_by_denotation.keys.count) return NULL;
    for (int axis = 0; value->rank == port->rank && axis < port->rank; axis++) {
        const int64_t size = ort_dimension_size(session, port, axis);
        if (size >= 0 && size != value->shape[axis])
            return ort_invalid("axis %d has the size %" PRId64 ", not %" PRId64, axis, value->shape[axis], size);
    }
    return NULL;
}

static OrtStatus *take_input(const OrtSession *session, const OrtValue *value, size_t index, arguments *args) {
    if (!value) return ort_invalid("it is NULL");
    if (args->inputs[index]) return ort_invalid("it is given twice");
    if (index < session->input_count)
        ORT_TRY(check_fixed_sizes(session, kiln_model_input(session->main.model, index), value));
    return ort_value_to_kiln(value, &args->inputs[index]);
}

/* Closes up the replaced defaults behind the inputs, and finds the variant that takes them. */
static OrtStatus *choose_variant(OrtSession *session, arguments *args) {
    for (size_t i = 0; i < session->default_count; i++) {
        kiln_tensor *given = args->inputs[session->input_count + i];
        args->inputs[session->input_count + i] = NULL;
        args->replaced[i] = given != NULL;
        if (given) args->inputs[args->input_count++] = given;
    }
    if (args->input_count == session->input_count) return NULL;
    return ort_session_variant(session, args->replaced, &args->variant);
}

static OrtStatus *take_inputs(const request *call, arguments *args) {
    OrtSession *session = call->session;
    for (size_t i = 0; i < call->input_count; i++) {
        size_t index = 0;
        ORT_TRY(find_input(session, i, call->input_names[i], &index));
        ORT_TRY(about(take_input(session, call->inputs[i], index, args), "input", call->input_names[i]));
    }
    for (size_t i = 0; i < session->input_count; i++) {
        if (args->inputs[i]) continue;
        const kiln_port *port = kiln_model_input(session->main.model, i);
        if (!port->optional) return ort_invalid("input \"%s\" is missing", port->name);
        kiln_error err;
        ORT_TRY(ort_check(kiln_tensor_create_absent(&args->inputs[i], &err), &err));
    }
    return choose_variant(session, args);
}

/* ---- Outputs ---- */

static OrtStatus *find_output(OrtSession *session, size_t position, const char *name, size_t *index) {
    const kiln_model *model = session->main.model;
    atomic_size_t *hint = &session->output_hints[position < session->output_count ? position : session->output_count];
    *index = atomic_load_explicit(hint, memory_order_relaxed);
    if (name && !strcmp(kiln_model_output_name(model, *index), name)) return NULL;
    kiln_error err;
    ORT_TRY(ort_check(kiln_model_find_output(model, name, index, &err), &err));
    atomic_store_explicit(hint, *index, memory_order_relaxed);
    return NULL;
}

/* kiln writes into the caller's tensor if it can use its elements as they lie. Strings are owned differently. */
static kiln_tensor *destination(const OrtValue *given) {
    return given && !ort_holds_strings(given) ? given->tensor : NULL;
}

static OrtStatus *take_outputs(const request *call, arguments *args) {
    args->wants_all = call->output_count == call->session->output_count;
    for (size_t i = 0; i < call->output_count; i++) {
        ORT_TRY(find_output(call->session, i, call->output_names[i], &args->wanted[i]));
        args->wants_all &= args->wanted[i] == i;
        args->outputs[i] = kiln_tensor_retain(destination(call->outputs[i]));
    }
    return NULL;
}

static OrtStatus *make_result(kiln_tensor *tensor, const OrtValue *labels, OrtValue **out) {
    if (!labels) return ort_value_from_kiln(tensor, out);
    OrtValue *scores = NULL;
    ORT_TRY(ort_value_from_kiln(tensor, &scores));
    OrtStatus *status = ort_zip_maps(labels, scores, out);
    ort_ReleaseValue(scores);
    return status;
}

/* A caller's sequence, such as the result of an earlier run, takes the new items. */
static OrtStatus *write_into(OrtValue *given, OrtValue *result) {
    if (given->kind != ONNX_TYPE_SEQUENCE || result->kind != ONNX_TYPE_SEQUENCE) return ort_tensor_copy(result, given);
    OrtValue **old_items = given->items;
    const size_t old_count = given->count;
    given->type = result->type;
    given->items = result->items;
    given->count = result->count;
    result->items = old_items;
    result->count = old_count;
    return NULL;
}

/* On failure the caller gets no new value. */
static OrtStatus *deliver(const request *call, arguments *args) {
    for (size_t i = 0; i < call->output_count; i++) {
        if (destination(call->outputs[i])) continue;
        OrtStatus *status = make_result(args->outputs[i], call->session->labels[args->wanted[i]], &args->results[i]);
        if (!status && call->outputs[i]) status = write_into(call->outputs[i], args->results[i]);
        ORT_TRY(about(status, "output", call->output_names[i]));
    }
    for (size_t i = 0; i < call->output_count; i++) {
        if (call->outputs[i]) continue;
        call->outputs[i] = args->results[i];
        args->results[i] = NULL;
    }
    return NULL;
}

/* ---- Running ---- */

/* `profile` may be NULL. */
static OrtStatus *execute(const request *call, const arguments *args, ort_profile *profile) {
    const kiln_run_options options = {.wanted = args->wants_all ? NULL : args->wanted,
                                      .cancellation = call->options ? call->options->cancellation : NULL,
                                      .profile = profile ? ort_profile_step : NULL,
                                      .profile_user = profile};
    kiln_error err;
    return ort_check(kiln_session_run_with(args->variant->session, &options, args->inputs, args->input_count,
                                           args->outputs, call->output_count, &err),
                     &err);
}

static OrtStatus *execute_profiled(const request *call, const arguments *args, ort_profile *profile) {
    const double began = kiln_seconds();
    ORT_TRY(execute(call, args, profile));
    ort_profile_run(profile, began);
    return NULL;
}

static OrtStatus *execute_with_own_profile(const request *call, const arguments *args) {
    ort_profile profile = {0};
    OrtStatus *status = ort_profile_begin(&profile, call->options->profile_prefix);
    if (!status) status = execute_profiled(call, args, &profile);
    OrtStatus *ended = ort_profile_end(&profile, NULL);
    if (status) ort_ReleaseStatus(ended);
    return status ? status : ended;
}

static OrtStatus *run_with(const request *call, arguments *args) {
    ORT_TRY(take_inputs(call, args));
    ORT_TRY(take_outputs(call, args));
    if (call->session->profile.on)
        ORT_TRY(execute_profiled(call, args, &call->session->profile));
    else if (call->options && call->options->profile_prefix)
        ORT_TRY(execute_with_own_profile(call, args));
    else
        ORT_TRY(execute(call, args, NULL));
    return deliver(call, args);
}

static OrtStatus *run(const request *call) {
    _Static_assert(sizeof(size_t) == sizeof(void *), "the arrays share a block of words");
    const OrtSession *session = call->session;
    if (!session) return ort_invalid("the session is NULL");
    const size_t inputs = session->input_count + session->default_count, outputs = call->output_count;
    if (!outputs || !call->outputs) return ort_invalid("at least one output must be asked for");
    void **block = calloc(inputs + 3 * outputs + session->default_count, sizeof *block);
    if (!block) return ort_out_of_memory();
    arguments args = {.variant = &session->main,
                      .inputs = (kiln_tensor **)block,
                      .input_count = session->input_count,
                      .outputs = (kiln_tensor **)(block + inputs),
                      .results = (OrtValue **)(block + inputs + outputs),
                      .wanted = (size_t *)(block + inputs + 2 * outputs),
                      .replaced = (bool *)(block + inputs + 3 * outputs)};
    OrtStatus *status = run_with(call, &args);
    for (size_t i = 0; i < inputs; i++) kiln_tensor_release(args.inputs[i]);
    for (size_t i = 0; i < outputs; i++) {
        kiln_tensor_release(args.outputs[i]);
        ort_ReleaseValue(args.results[i]);
    }
    free(block);
    return status;
}

OrtStatus *ort_Run(OrtSession *session, const OrtRunOptions *options, const char *const *input_names,
                   const OrtValue *const *inputs, size_t input_count, const char *const *output_names,
                   size_t output_count, OrtValue **outputs) {
    return run(&(request){session, options, input_names, inputs, input_count, output_names, output_count, outputs});
}

/* ---- Asynchronous runs. The caller keeps their arguments alive until the callback, which owns the status. ---- */

typedef struct async_run {
    request call;
    RunAsyncCallbackFn done;
    void *user;
} async_run;

static void *run_and_report(void *argument) {
    const async_run job = *(async_run *)argument;
    free(argument);
    OrtStatus *status = run(&job.call);
    ort_ReleaseSession(job.call.session);
    job.done(job.user, job.call.outputs, status ? 0 : job.call.output_count, status);
    return NULL;
}

OrtStatus *ort_RunAsync(OrtSession *session, const OrtRunOptions *options, const char *const *input_names,
                        const OrtValue *const *inputs, size_t input_count, const char *const *output_names,
                        size_t output_count, OrtValue **outputs, RunAsyncCallbackFn done, void *user) {
    if (!session || !done) return ort_invalid("RunAsync needs a session and a callback");
    async_run *job = malloc(sizeof *job);
    if (!job) return ort_out_of_memory();
    *job = (async_run){
        {session, options, input_names, inputs, input_count, output_names, output_count, outputs}, done, user};
    atomic_fetch_add(&session->references, 1);
    if (kiln_thread_start_detached(run_and_report, job)) return NULL;
    OrtStatus *status = ort_fail(ORT_FAIL, "starting a thread: %s", strerror(errno));
    ort_ReleaseSession(session);
    free(job);
    return status;
}
