# The Java API: kiln.jar and libkiln_jni. docs/java.md describes it.
if(NOT KILN_JAVA OR SKBUILD OR KILN_SANITIZE OR WIN32 OR (CMAKE_CROSSCOMPILING AND NOT ANDROID))
  return()
endif()
find_package(Java 11 QUIET COMPONENTS Development)
if(NOT Java_FOUND)
  message(STATUS "kiln: no Java API, which needs a JDK of version 11 or later")
  return()
endif()

include(UseJava)
set(CMAKE_JAVA_COMPILE_FLAGS --release 11 -encoding UTF-8 -Xlint:all,-options)
if(KILN_WERROR)
  list(APPEND CMAKE_JAVA_COMPILE_FLAGS -Werror)
endif()
file(GLOB java_sources CONFIGURE_DEPENDS bindings/java/kiln/*.java)
add_jar(kiln_jar ${java_sources} OUTPUT_NAME kiln GENERATE_NATIVE_HEADERS kiln_jni_header)

# The part of the upscaler that works on pixels in memory, so that an app needs no picture library.
file(GLOB pixel_sources CONFIGURE_DEPENDS src/upscale/*.c)
add_library(kiln_jni_upscaler STATIC ${pixel_sources})
kiln_embed(kiln_jni_upscaler up_builtin_model models/builtin-x4.onnx)
target_link_libraries(kiln_jni_upscaler PRIVATE kiln kiln_base)
target_compile_options(kiln_jni_upscaler PRIVATE $<$<CONFIG:Release>:-O3>)

file(GLOB jni_sources CONFIGURE_DEPENDS bindings/java/jni/*.c)
add_library(kiln_jni MODULE ${jni_sources})
if(NOT ANDROID) # the NDK has a jni.h of its own
  file(REAL_PATH ${Java_JAVAC_EXECUTABLE} javac)
  cmake_path(SET jdk_include NORMALIZE ${javac}/../../include)
  target_include_directories(kiln_jni SYSTEM PRIVATE ${jdk_include} ${jdk_include}/linux)
endif()
target_link_libraries(kiln_jni PRIVATE kiln_jni_header kiln_jni_upscaler kiln kiln_base)
# A class loader may be collected, while kiln's threads and drivers must stay.
target_link_options(kiln_jni PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined LINKER:-z,nodelete)
set_target_properties(kiln_jni PROPERTIES ${fixed_run_path} "$ORIGIN")

install(TARGETS kiln_jni LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install_jar(kiln_jar DESTINATION ${CMAKE_INSTALL_DATADIR}/java)
