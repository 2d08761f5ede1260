/* Numbers that Linux publishes under /sys and /proc. */
#pragma once

#include <stdint.h>

/* The number that a file begins with, or `most` if there is none or it is larger. */
uint64_t kiln_number_in_file(const char *path, uint64_t most);

/* The lowest value of a cgroup's setting, such as "memory.max", in the process's group and those above it; at most
 * `most`. `controller` names a hierarchy of version 1, or is "" for version 2. */
uint64_t kiln_cgroup_limit(const char *controller, const char *setting, uint64_t most);
/* The cores' worth of time that the process's cgroups allow, rounded up; at most `most`. */
uint64_t kiln_cgroup_cores(uint64_t most);
