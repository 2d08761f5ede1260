#include "cli.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Without --runs, a series goes on for about this long. */
enum { SERIES_MS = 2000, MIN_RUNS = 3, MAX_RUNS = 1000 };

typedef struct series {
    int runs;
    double median_ms, min_ms;
} series;

typedef struct benchmark {
    cli_job job;
    int runs;
    bool profile, json;
    double first_result_ms;
    series host, device;
    kiln_session_figures figures;
    json_t *steps; /* the profile */
} benchmark;

static int ascending(const void *a, const void *b) {
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* Arrays are written in place, as a program that runs a model often would have it. */
static void drop_other_outputs(cli_job *job) {
    for (size_t i = 0; i < job->output_count; i++) {
        kiln_tensor **output = &job->outputs[i];
        if (kiln_tensor_kind(*output) != KILN_ARRAY || kiln_tensor_type(*output) == KILN_STRING)
            cli_release_tensors(output, 1);
    }
}

static kiln_status time_series(cli_job *job, int runs, series *out, kiln_error *err) {
    const int limit = runs ? runs : MAX_RUNS;
    double *times = cli_allocate(limit, sizeof *times), total = 0;
    kiln_status status = KILN_OK;
    int count = 0;
    while (!status && count < limit && (runs || count < MIN_RUNS || total < SERIES_MS)) {
        drop_other_outputs(job);
        const double start = cli_milliseconds();
        status = cli_job_run(job, err);
        total += times[count++] = cli_milliseconds() - start;
    }
    qsort(times, count, sizeof *times, ascending);
    *out = (series){count, (times[(count - 1) / 2] + times[count / 2]) / 2, times[0]};
    free(times);
    return status;
}

static kiln_status copy_array(kiln_tensor *from, kiln_tensor *to, kiln_error *err) {
    void *source, *target;
    if (!kiln_tensor_count(from)) return KILN_OK;
    KILN_TRY(kiln_tensor_map(from, KILN_READ, &source, err));
    KILN_TRY(kiln_tensor_map(to, KILN_WRITE, &target, err));
    memcpy(target, source, kiln_tensor_count(from) * kiln_type_size(kiln_tensor_type(from)));
    KILN_TRY(kiln_tensor_unmap(from, err));
    return kiln_tensor_unmap(to, err);
}

static kiln_status move_to_device(kiln_device *device, kiln_tensor **tensors, size_t count, kiln_error *err) {
    for (size_t i = 0; i < count; i++) {
        kiln_tensor *host = tensors[i];
        if (kiln_tensor_kind(host) != KILN_ARRAY || kiln_tensor_type(host) == KILN_STRING) continue;
        kiln_status status = kiln_tensor_create(device, kiln_tensor_type(host), kiln_tensor_rank(host),
                                                kiln_tensor_shape(host), &tensors[i], err);
        if (!status) status = copy_array(host, tensors[i], err);
        kiln_tensor_release(host);
        if (status) return status;
    }
    return KILN_OK;
}

static double gigaflops(uint64_t flops, double milliseconds) {
    return milliseconds > 0 ? (double)flops / milliseconds * 1e-6 : 0;
}

static void add_step(void *steps, const kiln_step_profile *step) {
    json_array_append_new(steps, json_pack("{so so so so sb sI sf sf}", "node", cli_json_text(step->node), "op",
                                           cli_json_text(step->op), "kernel", cli_json_text(step->kernel), "shape",
                                           cli_json_text(step->shape), "on_host", step->on_host, "flops",
                                           (json_int_t)step->flops, "ms", step->milliseconds, "gflops",
                                           gigaflops(step->flops, step->milliseconds)));
}

static kiln_status measure(benchmark *b, kiln_error *err) {
    cli_job *job = &b->job;
    const double start = cli_milliseconds();
    KILN_TRY(cli_job_run(job, err));
    b->first_result_ms = job->load_ms + job->session_ms + cli_milliseconds() - start;
    KILN_TRY(time_series(job, b->runs, &b->host, err));
    b->figures = kiln_session_get_figures(job->session);
    if (b->profile)
        KILN_TRY(kiln_session_profile(job->session, job->inputs, job->input_count, add_step, b->steps, err));
    kiln_device *device = kiln_session_device(job->session);
    KILN_TRY(move_to_device(device, job->inputs, job->input_count, err));
    KILN_TRY(move_to_device(device, job->outputs, job->output_count, err));
    return time_series(job, b->runs, &b->device, err);
}

static json_t *results_json(const benchmark *b) {
    const kiln_device_info *device = kiln_device_describe(kiln_session_device(b->job.session));
    json_t *inputs = json_array();
    for (size_t i = 0; i < b->job.input_count; i++)
        json_array_append_new(inputs,
                              json_pack("{so ss}", "name", cli_json_text(kiln_model_input(b->job.model, i)->name),
                                        "array", cli_describe(b->job.inputs[i]).text));
    json_t *out =
        json_pack("{ss so so si sf sf sf sf sf sf}", "device", device->id, "device_name", cli_json_text(device->name),
                  "inputs", inputs, "runs", b->host.runs, "load_ms", b->job.load_ms, "session_ms", b->job.session_ms,
                  "first_result_ms", b->first_result_ms, "median_ms", b->host.median_ms, "min_ms", b->host.min_ms,
                  "device_median_ms", b->device.median_ms);
    const struct {
        const char *name;
        uint64_t value;
    } counts[] = {{"flops", b->figures.flops},
                  {"memory_bytes", b->figures.memory_bytes},
                  {"peak_resident_bytes", kiln_peak_resident_bytes()},
                  {"steps", b->figures.steps},
                  {"host_steps", b->figures.host_steps},
                  {"kernels_compiled", b->figures.kernels_compiled},
                  {"kernels_checked", b->figures.kernels_checked},
                  {"tuning_trials", b->figures.tuning_trials},
                  {"cache_hits", b->figures.cache_hits},
                  {"cache_misses", b->figures.cache_misses}};
    for (size_t i = 0; i < KILN_COUNT(counts); i++)
        json_object_set_new(out, counts[i].name, json_integer((json_int_t)counts[i].value));
    if (b->profile) json_object_set(out, "profile", b->steps);
    return out;
}

static void print_profile(const json_t *steps) {
    printf("%10s %9s  %-16s %-18s %-40s %s\n", "ms", "GFLOP/s", "operator", "shape", "kernel", "node");
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        printf("%10.4f %9.1f  %-16s %-18s %-40s %s%s\n", json_real_value(json_object_get(step, "ms")),
               json_real_value(json_object_get(step, "gflops")), cli_text_field(step, "op"),
               cli_text_field(step, "shape"), cli_text_field(step, "kernel"), cli_text_field(step, "node"),
               json_is_true(json_object_get(step, "on_host")) ? " (on the host)" : "");
    }
    putchar('\n');
}

static void print_results(const benchmark *b) {
    const kiln_device_info *device = kiln_device_describe(kiln_session_device(b->job.session));
    const kiln_session_figures *f = &b->figures;
    if (b->profile) print_profile(b->steps);
    printf("device        %s, %s\n", device->id, device->name);
    for (size_t i = 0; i < b->job.input_count; i++)
        printf("input         %s: %s\n", kiln_model_input(b->job.model, i)->name, cli_describe(b->job.inputs[i]).text);
    printf("first result  %.1f ms (loading %.1f, session %.1f)\n", b->first_result_ms, b->job.load_ms,
           b->job.session_ms);
    printf("median        %.3f ms over %d runs (best %.3f), %.1f GFLOP/s\n", b->host.median_ms, b->host.runs,
           b->host.min_ms, gigaflops(f->flops, b->host.median_ms));
    printf("on the device %.3f ms\n", b->device.median_ms);
    printf("memory        %.1f MiB planned, %.1f MiB resident at the peak\n", (double)f->memory_bytes / (1 << 20),
           (double)kiln_peak_resident_bytes() / (1 << 20));
    printf("steps         %" PRIu64 ", of which %" PRIu64 " fell back to the host\n", f->steps, f->host_steps);
    printf("kernels       %" PRIu64 " compiled, %" PRIu64 " checked, %" PRIu64 " tuning trials, %" PRIu64
           " cache hits, %" PRIu64 " misses\n",
           f->kernels_compiled, f->kernels_checked, f->tuning_trials, f->cache_hits, f->cache_misses);
}

int cli_bench(int argc, char **argv) {
    cli_engine engine = {0}; /* expects many runs: the figures stand for a model in steady use */
    cli_list shapes = {0}, files = {0};
    benchmark b = {0};
    const cli_option options[] = {
        CLI_SHAPE_OPTION(&shapes),
        {"input", 'i', "[NAME=]FILE.npy", "an input that must not be random", .list = &files},
        {"runs", 0, "N", "by default, as many as take two seconds", .number = &b.runs, .least = 1},
        {"profile", 0, NULL, "list each step's kernel, time and speed", .flag = &b.profile},
        {"json", 0, NULL, "print JSON", .flag = &b.json},
        {0}};
    const cli_syntax syntax = {"bench MODEL [--shape NAME=1x3x224x224] [--runs N] [--profile] [--json]",
                               "Times a model on random input.",
                               options,
                               &engine,
                               1,
                               1};
    const int operand = cli_parse(&syntax, argc, argv);
    kiln_error err;
    b.steps = json_array();
    kiln_status status = cli_job_open(&b.job, argv[operand], NULL, &engine, &err);
    if (!status) status = cli_read_inputs(&b.job, &files, &err);
    if (!status) status = cli_random_inputs(&b.job, &shapes, &err);
    if (!status) status = measure(&b, &err);
    if (!status && b.json) status = cli_print_json(results_json(&b), &err);
    if (!status && !b.json) print_results(&b);
    json_decref(b.steps);
    cli_job_close(&b.job);
    free(shapes.items);
    free(files.items);
    return cli_finish(status, &err);
}
