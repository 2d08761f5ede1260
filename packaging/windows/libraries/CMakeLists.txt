# The libraries that conda-forge lacks for Windows, as archives, from Debian's source packages. tools/setup/windows builds
# this. Most are a few files, which take less time to compile than their own build systems take to configure.
cmake_minimum_required(VERSION 3.22)
project(kiln_windows_libraries LANGUAGES C)
set(SOURCES "" CACHE PATH "The folder that has each source package, unpacked under its name")
set(CMAKE_C_FLAGS_RELEASE "-O2 -DNDEBUG -ffunction-sections -w")

# describe(<pkg-config module> <source package> <linker's flags>)
function(describe module package flags)
  file(STRINGS ${SOURCES}/${package}/debian/changelog entry LIMIT_COUNT 1)
  string(REGEX MATCH "\\(([0-9]+:)?([0-9.]*[0-9])" matched "${entry}")
  file(WRITE ${PROJECT_BINARY_DIR}/${module}.pc "prefix=\${pcfiledir}/../..\nlibdir=\${prefix}/lib\nName: ${module}\n"
       "Description: Debian's ${package}\nVersion: ${CMAKE_MATCH_2}\nLibs: -L\${libdir} ${flags}\n")
  install(FILES ${PROJECT_BINARY_DIR}/${module}.pc DESTINATION lib/pkgconfig)
endfunction()

# archive(<name> <pkg-config module> <source package> <files>... HEADERS <files>... [INTO <folder>] [NEEDS <flags>])
function(archive name module package)
  cmake_parse_arguments(PARSE_ARGV 3 the "" "INTO;NEEDS" HEADERS)
  list(TRANSFORM the_UNPARSED_ARGUMENTS PREPEND ${SOURCES}/${package}/ OUTPUT_VARIABLE patterns)
  list(TRANSFORM the_HEADERS PREPEND ${SOURCES}/${package}/)
  file(GLOB files ${patterns})
  add_library(${name} STATIC ${files})
  target_include_directories(${name} PRIVATE ${SOURCES}/${package}/include ${PROJECT_BINARY_DIR})
  install(TARGETS ${name})
  install(FILES ${the_HEADERS} DESTINATION include/${the_INTO})
  describe(${module} ${package} "-l${name} ${the_NEEDS}")
endfunction()

archive(xxhash libxxhash xxhash xxhash.c HEADERS xxhash.h)
archive(protobuf-c libprotobuf-c protobuf-c protobuf-c/protobuf-c.c HEADERS protobuf-c/protobuf-c.h INTO protobuf-c)
archive(minizip minizip zlib contrib/minizip/unzip.c contrib/minizip/ioapi.c
        HEADERS contrib/minizip/unzip.h contrib/minizip/ioapi.h NEEDS -lz)
target_compile_definitions(minizip PRIVATE NOUNCRYPT)

archive(md libmd libmd src/sha2.c HEADERS include/sha2.h)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/config.h CONTENT "")

archive(cmocka cmocka cmocka src/cmocka.c HEADERS include/cmocka.h)
target_compile_definitions(cmocka PRIVATE HAVE_INTTYPES_H HAVE_MALLOC_H HAVE_SIGNAL_H HAVE_SNPRINTF HAVE_VSNPRINTF
                                          HAVE_GCC_THREAD_LOCAL_STORAGE)

archive(jansson jansson jansson src/*.c HEADERS src/jansson.h)
target_compile_definitions(jansson PRIVATE HAVE_STDINT_H HAVE_ATOMIC_BUILTINS USE_WINDOWS_CRYPTOAPI)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/jansson_private_config.h CONTENT "")
set(json_inline inline)
foreach(feature long_long localeconv atomic_builtins sync_builtins)
  set(json_have_${feature} 1)
endforeach()
configure_file(${SOURCES}/jansson/src/jansson_config.h.in jansson_config.h @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/jansson_config.h TYPE INCLUDE)

if(EXISTS ${SOURCES}/shaderc)
  include(shaderc.cmake)
endif()
