/* Loops and branches that cannot be unrolled while planning. Each of their graphs is a model with plans of its own,
 * which is run from here as often as the data asks. */
#include "device/copy.h"
#include "ir/edit.h"
#include "ops/op.h"
#include "runtime/session.h"

#include <stdlib.h>
#include <string.h>

/* A node, and one of its graphs. */
typedef struct nest {
    kiln_session *session;
    const kiln_request *outer;
    const kiln_node *node;
    const kiln_graph *graph;
    kiln_submodel *body;
    kiln_error *err;
} nest;

static kiln_status extract_graph(kiln_network *network, void *user, kiln_error *err) {
    const nest *n = user;
    kiln_editor e = kiln_edit(network, 0, err);
    kiln_edit_extract(&e, &n->outer->submodel->model->network, n->node, n->graph);
    return e.status;
}

static kiln_status make_body(nest *n, kiln_hash key) {
    if (!(n->body = calloc(1, sizeof *n->body))) return kiln_out_of_memory(n->err);
    kiln_model *model = NULL;
    kiln_status status = kiln_model_derive(NULL, extract_graph, n, &model, n->err);
    if (!status) status = kiln_submodel_create(model, key, n->body, n->err);
    if (!status) status = kiln_frame_create(model, &n->body->frame, n->err);
    for (size_t i = 0; !status && i < n->graph->outputs.count; i++)
        n->body->frame.destinations[model->network.main.outputs.items[i]].handed_over = true;
    if (!status && !kiln_table_put(&n->outer->submodel->bodies, key, n->body)) status = kiln_out_of_memory(n->err);
    if (status) kiln_submodels_free(&n->body);
    return status;
}

static kiln_status find_body(nest *n, const char *name, int inputs, int outputs) {
    const kiln_attribute *attribute = kiln_node_attribute(n->node, name);
    if (!attribute || attribute->kind != KILN_ATTRIBUTE_GRAPH || attribute->graph->inputs.count != (size_t)inputs ||
        attribute->graph->outputs.count != (size_t)outputs)
        return kiln_fail(n->err, KILN_INVALID_ARGUMENT, "%s must be a graph with %d inputs and %d outputs", name,
                         inputs, outputs);
    kiln_hash key = n->outer->submodel->identity;
    const int64_t place[] = {n->node - n->outer->submodel->model->network.main.nodes.items, *name};
    kiln_hash_add(&key, place, sizeof place);
    n->graph = attribute->graph;
    n->body = kiln_table_find(&n->outer->submodel->bodies, key);
    return n->body ? KILN_OK : make_body(n, key);
}

/* NULL for an input that is left out. */
static kiln_tensor *input_of(const nest *n, int index) {
    const int value = index < n->node->input_count ? n->node->inputs[index] : KILN_NO_VALUE;
    return kiln_frame_find(&n->session->frame, n->outer->submodel->model, value);
}

static kiln_status read_number(kiln_tensor *tensor, int64_t *out, kiln_error *err) {
    if (!tensor || tensor->kind != KILN_ARRAY || tensor->count != 1 || !kiln_type_is_plain(tensor->type))
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "a condition or a trip count must be one number");
    void *data = NULL;
    KILN_TRY(kiln_tensor_map(tensor, KILN_READ, &data, err));
    *out = kiln_load_int(data, tensor->type, 0);
    return kiln_tensor_unmap(tensor, err);
}

/* A result that a plan or the caller still holds may be written over, by the next iteration or as an output. */
static kiln_status make_own(kiln_tensor **result, kiln_error *err) {
    kiln_tensor *shared = *result, *copy = NULL;
    if (!shared) return kiln_fail(err, KILN_INVALID_ARGUMENT, "an output of its graph has no source");
    if (shared->data && atomic_load(&shared->references) == 1) return KILN_OK;
    KILN_TRY(kiln_tensor_duplicate(shared, &copy, err));
    kiln_tensor_release(shared);
    *result = copy;
    return KILN_OK;
}

static kiln_status set_output(const nest *n, int index, kiln_tensor **result) {
    if (n->node->outputs[index] == KILN_NO_VALUE) return KILN_OK;
    KILN_TRY(make_own(result, n->err));
    kiln_frame_hold(&n->session->frame, n->node->outputs[index], kiln_tensor_retain(*result));
    return KILN_OK;
}

static void swap_frames(const nest *n) {
    const kiln_frame outer = n->session->frame;
    n->session->frame = n->body->frame;
    n->body->frame = outer;
}

/* Runs the body on the inputs in its frame, and stores a reference to each output. */
static kiln_status run_body(const nest *n, kiln_tensor **results) {
    const kiln_model *model = n->body->model;
    for (int i = 0; i < n->node->capture_count; i++) {
        kiln_tensor *captured = n->session->frame.tensors[n->node->captures[i]];
        if (captured)
            kiln_frame_hold(&n->body->frame, model->network.main.inputs.items[n->graph->inputs.count + (size_t)i],
                            kiln_tensor_retain(captured));
    }
    swap_frames(n);
    const kiln_status status =
        kiln_session_run_stages(n->session, &(kiln_request){n->body, .profiler = n->outer->profiler}, n->err);
    swap_frames(n);
    for (size_t i = 0; !status && i < model->network.main.outputs.count; i++)
        results[i] = kiln_tensor_retain(kiln_frame_find(&n->body->frame, model, model->network.main.outputs.items[i]));
    kiln_frame_release(&n->body->frame, model, SIZE_MAX);
    return status;
}

static kiln_status run_branch(nest *n, kiln_tensor **results) {
    int64_t condition = 0;
    KILN_TRY(read_number(input_of(n, 0), &condition, n->err));
    KILN_TRY(find_body(n, condition ? "then_branch" : "else_branch", 0, n->node->output_count));
    KILN_TRY(run_body(n, results));
    for (int i = 0; i < n->node->output_count; i++) KILN_TRY(set_output(n, i, &results[i]));
    return KILN_OK;
}

/* ---- Loop. The results are the condition, the carried values and then the collected ones. ---- */

typedef KILN_ARRAY_OF(kiln_tensor *) tensor_list;

/* The iteration's number or condition, if the body reads it. Old exporters declare them as vectors. */
static kiln_status give_counter(const nest *n, int index, kiln_type type, int64_t number) {
    const kiln_model *model = n->body->model;
    const int value = model->network.main.inputs.items[index];
    kiln_tensor *tensor = NULL;
    if (!model->read_until[value]) return KILN_OK;
    KILN_TRY(kiln_tensor_allocate(type, kiln_port_of(model, value)->rank == 1, &(int64_t){1}, &tensor, n->err));
    kiln_store_int(tensor->data, type, 0, number);
    kiln_frame_hold(&n->body->frame, value, tensor);
    return KILN_OK;
}

static kiln_status iterate(const nest *n, int64_t iteration, int carried, kiln_tensor **results,
                           tensor_list *collected) {
    const kiln_graph *body = &n->body->model->network.main;
    if (iteration == KILN_MAX_ITERATIONS)
        return kiln_fail(n->err, KILN_UNSUPPORTED, "the loop runs for over %d iterations", KILN_MAX_ITERATIONS);
    KILN_TRY(give_counter(n, 0, KILN_I64, iteration));
    KILN_TRY(give_counter(n, 1, KILN_BOOL, 1));
    kiln_tensor_release(results[0]);
    for (int i = 1; i <= carried; i++) kiln_frame_hold(&n->body->frame, body->inputs.items[i + 1], results[i]);
    memset(results, 0, body->outputs.count * sizeof(kiln_tensor *));
    KILN_TRY(run_body(n, results));
    for (int i = 1; (size_t)i < body->outputs.count; i++) {
        KILN_TRY(make_own(&results[i], n->err));
        if (i <= carried) continue;
        if (!KILN_APPEND(*collected, results[i])) return kiln_out_of_memory(n->err);
        results[i] = NULL;
    }
    return KILN_OK;
}

/* Every `stride`-th of the arrays, along a new first axis. With none, the declaration says what they would be like. */
static kiln_status stack(kiln_tensor *const *arrays, int64_t count, int stride, const kiln_port *port,
                         kiln_tensor **out, kiln_error *err) {
    const int rank = count ? arrays[0]->rank : (int)kiln_max(port->rank, 0);
    const kiln_type type = count ? arrays[0]->type : port->type ? port->type : KILN_F32;
    int64_t shape[KILN_MAX_RANK + 1] = {count};
    for (int i = 0; i < rank && i < KILN_MAX_RANK; i++)
        shape[i + 1] = count ? arrays[0]->shape[i] : kiln_max(port->dimensions[i].size, 0);
    KILN_TRY(kiln_tensor_allocate(type, rank + 1, shape, out, err));
    for (int64_t i = 0; i < count; i++) {
        const kiln_tensor *array = arrays[i * stride];
        if (!kiln_is_array_of(array, type, rank, shape + 1))
            return kiln_fail(err, KILN_INVALID_ARGUMENT,
                             "\"%s\" must be a tensor of one shape and type in all iterations", port->name);
        kiln_convert(array->data, type, (char *)(*out)->data + (size_t)i * kiln_tensor_bytes(array), type,
                     array->count);
    }
    return kiln_tensor_own_strings(*out, err);
}

static kiln_status run_loop(nest *n, kiln_tensor **results, tensor_list *collected) {
    const int carried = (int)kiln_max(n->node->input_count - 2, 0), count = n->node->output_count;
    if (count < carried) return kiln_fail(n->err, KILN_INVALID_ARGUMENT, "it has too few outputs");
    KILN_TRY(find_body(n, "body", carried + 2, count + 1));
    int64_t iterations = INT64_MAX, going = 1, done = 0;
    if (input_of(n, 0)) KILN_TRY(read_number(input_of(n, 0), &iterations, n->err));
    if (input_of(n, 1)) KILN_TRY(read_number(input_of(n, 1), &going, n->err));
    for (int i = 1; i <= carried; i++) {
        if (input_of(n, i + 1))
            results[i] = kiln_tensor_retain(input_of(n, i + 1));
        else
            KILN_TRY(kiln_tensor_create_container(KILN_ABSENT, KILN_NO_TYPE, 0, &results[i], n->err));
    }
    for (; done < iterations && going; done++) {
        KILN_TRY(iterate(n, done, carried, results, collected));
        if (input_of(n, 1) || !input_of(n, 0)) KILN_TRY(read_number(results[0], &going, n->err));
    }
    const kiln_model *body = n->body->model;
    for (int i = carried; i < count; i++)
        KILN_TRY(stack(collected->count ? collected->items + (i - carried) : NULL, collected->count ? done : 0,
                       count - carried, kiln_port_of(body, body->network.main.outputs.items[i + 1]), &results[i + 1],
                       n->err));
    for (int i = 0; i < count; i++) KILN_TRY(set_output(n, i, &results[i + 1]));
    return KILN_OK;
}

kiln_status kiln_session_run_nested(kiln_session *session, const kiln_request *request, const kiln_node *node,
                                    kiln_error *err) {
    nest n = {session, request, node, .err = err};
    tensor_list collected = {0};
    kiln_tensor **results = calloc((size_t)node->output_count + 1, sizeof(kiln_tensor *));
    if (!results) return kiln_out_of_memory(err);
    const kiln_status status = strcmp(node->op, "If") ? run_loop(&n, results, &collected) : run_branch(&n, results);
    if (n.body) kiln_frame_release(&n.body->frame, n.body->model, SIZE_MAX);
    for (int i = 0; i <= node->output_count; i++) kiln_tensor_release(results[i]);
    for (size_t i = 0; i < collected.count; i++) kiln_tensor_release(collected.items[i]);
    free(collected.items);
    free(results);
    if (status) kiln_error_at_node(err, node);
    return status;
}
