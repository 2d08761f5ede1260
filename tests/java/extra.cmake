if(TARGET kiln_jar)
  file(GLOB java_tests CONFIGURE_DEPENDS java/*.java)
  set(CMAKE_JAVA_COMPILE_FLAGS --release 11 -encoding UTF-8)
  add_jar(kiln_test_jar ${java_tests} ${PROJECT_SOURCE_DIR}/examples/java/Classify.java INCLUDE_JARS kiln_jar
          OUTPUT_NAME kiln-tests OUTPUT_DIR ${PROJECT_BINARY_DIR})
endif()
