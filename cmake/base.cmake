# src/os and src/base, which the engine, its modules, the libraries above it and the program each link privately.
pkg_check_modules(XXHASH REQUIRED libxxhash)
if(WIN32)
  set(system windows)
else()
  set(system posix)
  set(system_libraries -pthread -lm -ldl)
  find_package(Threads REQUIRED)
endif()
file(GLOB base_sources CONFIGURE_DEPENDS src/os/${system}/*.c src/base/*.c)
add_library(kiln_base_objects OBJECT ${base_sources})
target_include_directories(kiln_base_objects PRIVATE include src)
target_include_directories(kiln_base_objects SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})

# From an archive, each takes only the parts that it uses.
add_library(kiln_base STATIC $<TARGET_OBJECTS:kiln_base_objects>)
target_include_directories(kiln_base INTERFACE include src)
target_link_libraries(kiln_base INTERFACE -Wl,--push-state,--as-needed ${XXHASH_LDFLAGS} -Wl,--pop-state
                                          ${system_libraries})
