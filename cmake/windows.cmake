# Windows, with MinGW-w64 and the Universal C Runtime. docs/windows.md describes it.
if(NOT MINGW)
  message(FATAL_ERROR "kiln is built for Windows with MinGW-w64's GCC or clang. MSVC's programs can use what that builds")
endif()
add_compile_options("SHELL:-include ${PROJECT_SOURCE_DIR}/src/os/windows/libc.h")
# MinGW's own printf() writes to stderr byte by byte, which tears UTF-8 and progress lines.
add_compile_definitions(__USE_MINGW_ANSI_STDIO=0)
# GCC's built-in declarations describe the formats of an old C library.
foreach(function printf fprintf snprintf sprintf vfprintf vsnprintf sscanf)
  add_compile_options(-fno-builtin-${function})
endforeach()
# GCC spills 32- and 64-byte vectors to a stack that Windows aligns to 16. Unaligned moves are as fast, and cannot fault.
add_compile_options($<$<C_COMPILER_ID:GNU>:-Wa,-muse-unaligned-vector-move>)
add_link_options(LINKER:--stack,8388608)

# The names that MSVC expects. The DLLs keep their "lib", which tells them from the back ends' modules.
set(CMAKE_IMPORT_LIBRARY_PREFIX "")
set(CMAKE_IMPORT_LIBRARY_SUFFIX .lib)
