/* For a program's main(), and not for libraries. */
#pragma once

/* Makes the arguments and the terminal UTF-8, the standard streams binary, and escape sequences work. */
void kiln_program_start(int *argc, char ***argv);
