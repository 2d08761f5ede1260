/* For names and advice that differ between systems. */
#pragma once

#ifdef _WIN32
#define KILN_BY_SYSTEM(posix, windows) windows
#else
#define KILN_BY_SYSTEM(posix, windows) posix
#endif
