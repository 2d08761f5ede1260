#include "upscale/relay.h"

static void *deliver(void *argument) {
    up_relay *relay = argument;
    relay->result.status = relay->sink.take(relay->sink.user, &relay->rows, &relay->result);
    return NULL;
}

kiln_status up_relay_wait(up_relay *relay, kiln_error *err) {
    if (relay->running) kiln_thread_join(&relay->thread);
    relay->running = false;
    if (relay->result.status && err) *err = relay->result;
    return relay->result.status;
}

kiln_status up_relay_pass(up_relay *relay, const kiln_pixels *rows, bool last, kiln_error *err) {
    KILN_TRY(up_relay_wait(relay, err));
    relay->rows = *rows;
    relay->running = !last && kiln_thread_start(&relay->thread, deliver, relay);
    return relay->running ? KILN_OK : relay->sink.take(relay->sink.user, rows, err);
}
