/* What keeps a small file from taking much time or memory. docs/limits.md states these limits. */
#pragma once

#include "base/error.h"

/* Fuzzers get low limits, so that they reach them quickly, and whatever is still slow has escaped them. */
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
#define KILN_LIMIT(usual, when_fuzzing) (when_fuzzing)
#else
#define KILN_LIMIT(usual, when_fuzzing) (usual)
#endif

/* The machine's or the container's memory, unless $KILN_MEMORY_LIMIT_MB gives another figure. */
uint64_t kiln_memory_limit(void);

/* Counts memory that is about to be allocated, or fails if all of kiln's in this process would then pass the limit. The
 * system would promise it, and end the process when it is used. */
kiln_status kiln_memory_claim(size_t bytes, kiln_error *err);
void kiln_memory_unclaim(size_t bytes);
/* Sets what a claim calls before it fails, from any thread, to free the blocks that are only kept for reuse. */
void kiln_memory_set_reclaimer(void (*reclaim)(void));

/* Fails if a graph and its weights take more bytes than may be read from files of this size. */
kiln_status kiln_check_decoded_size(uint64_t bytes, uint64_t file_bytes, kiln_error *err);

/* The bytes that one plan may fill with tables and folded constants, and the operations that folding may do, for a
 * model whose files and inputs have this size. */
double kiln_planning_bytes_limit(double given_bytes);
double kiln_planning_operations_limit(double given_bytes);
