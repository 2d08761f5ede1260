/* How much arithmetic to submit at once. A driver resets a GPU that is busy for long, and a phone's display waits; but
 * each submission has a cost. So the amount follows the speed that has been measured. */
#pragma once

#include <kiln/backend.h>

typedef struct submission_pace {
    uint64_t flops;
    uint64_t cautious_flops; /* before anything is measured: enough for a slow device of this kind */
    double seconds;          /* that a submission should take; 0 if there is no limit */
    bool measured;
} submission_pace;

submission_pace pace_for(const kiln_capabilities *device, bool minimum_limits);
/* Whether a replay of so much is long enough to say anything, and so worth a look at the timer. */
bool pace_wants_time(const submission_pace *pace, uint64_t flops);
/* After a replay: sets the recording's own budget, and the one that new recordings start with. */
void pace_learn(submission_pace *pace, uint64_t flops, uint64_t nanoseconds, uint64_t *budget);
