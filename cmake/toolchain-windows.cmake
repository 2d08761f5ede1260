# Debian's MinGW-w64, with the libraries that tools/setup/windows gathers. ctest runs programs under Wine.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(CMAKE_C_COMPILER x86_64-w64-mingw32-gcc-posix)
set(CMAKE_CXX_COMPILER x86_64-w64-mingw32-g++-posix)
set(CMAKE_RC_COMPILER x86_64-w64-mingw32-windres)
set(CMAKE_CROSSCOMPILING_EMULATOR wine)

# Debian's compiler defaults to msvcrt.dll. conda-forge's libraries and MSVC's programs use the Universal C Runtime, and
# with those kiln must share its streams, descriptors and heap. GCC's own support code is linked statically, and
# knows setjmp() by msvcrt's name.
set(CMAKE_C_FLAGS_INIT -D_UCRT)
set(CMAKE_CXX_FLAGS_INIT -D_UCRT)
set(CMAKE_C_STANDARD_LIBRARIES "-nodefaultlibs -Wl,-u,__intrinsic_setjmp,--defsym,_setjmp=__intrinsic_setjmp -Wl,--start-group \
-lmingw32 -lgcc -lgcc_eh -l:libwinpthread.a -lucrt -lmingwex -lkernel32 -luser32 -ladvapi32 -Wl,--end-group" CACHE STRING "")

cmake_path(SET KILN_WINDOWS_PREFIX NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../build-windows/sysroot/Library)
if(NOT EXISTS ${KILN_WINDOWS_PREFIX})
  message(FATAL_ERROR "There is no ${KILN_WINDOWS_PREFIX}: run tools/setup/windows first")
endif()
set(CMAKE_FIND_ROOT_PATH ${KILN_WINDOWS_PREFIX})
set(CMAKE_SYSTEM_PREFIX_PATH /)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_C_STANDARD_INCLUDE_DIRECTORIES ${KILN_WINDOWS_PREFIX}/include)
set(ENV{PKG_CONFIG_LIBDIR} ${KILN_WINDOWS_PREFIX}/lib/pkgconfig)
