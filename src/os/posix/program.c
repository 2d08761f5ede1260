#include "os/program.h"

/* NOLINTNEXTLINE(readability-non-const-parameter): on Windows it writes to both */
void kiln_program_start(int *argc, char ***argv) { (void)argc, (void)argv; }
