# What makes a Release build smaller at no cost in speed. Other build types keep the unwind tables for backtraces.
include(CheckCSourceCompiles)
if(WIN32) # where longjmp() needs those tables, and -fdata-sections would put zeroed arrays into the file
  return()
endif()
add_compile_options("$<$<CONFIG:Release>:-ffunction-sections;-fdata-sections>")
if(NOT ANDROID) # where crash reports are all that a developer gets
  add_compile_options("$<$<CONFIG:Release>:-fno-asynchronous-unwind-tables;-fno-unwind-tables>")
endif()
add_link_options($<$<CONFIG:Release>:LINKER:--gc-sections>)

# Packed relocations need both a linker that writes them and a C library that reads them.
set(CMAKE_REQUIRED_LINK_OPTIONS LINKER:--fatal-warnings,-z,pack-relative-relocs)
check_c_source_compiles("#include <features.h>
  _Static_assert(__GLIBC_PREREQ(2, 36), \"\");
  int main(void) { return 0; }" KILN_PACKED_RELOCATIONS)
unset(CMAKE_REQUIRED_LINK_OPTIONS)
if(KILN_PACKED_RELOCATIONS)
  add_link_options(LINKER:-z,pack-relative-relocs)
endif()
