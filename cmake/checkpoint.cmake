# libkiln_checkpoint, which sees only the engine's public API. It writes ONNX with the messages that the importer reads.
pkg_check_modules(CHECKPOINT REQUIRED IMPORTED_TARGET minizip jansson libprotobuf-c)
find_program(PROTOC_C protoc-c REQUIRED)
set(checkpoint_generated ${PROJECT_BINARY_DIR}/generated-checkpoint)
file(MAKE_DIRECTORY ${checkpoint_generated})
add_custom_command(
  OUTPUT ${checkpoint_generated}/onnx.pb-c.c ${checkpoint_generated}/onnx.pb-c.h
  COMMAND ${PROTOC_C} --proto_path=${PROJECT_SOURCE_DIR}/src/import/onnx --c_out=${checkpoint_generated} onnx.proto
  DEPENDS ${PROJECT_SOURCE_DIR}/src/import/onnx/onnx.proto
  VERBATIM)

file(GLOB_RECURSE checkpoint_sources CONFIGURE_DEPENDS src/checkpoint/*.c)
add_library(kiln_checkpoint SHARED ${checkpoint_sources} ${checkpoint_generated}/onnx.pb-c.c)
add_library(kiln::checkpoint ALIAS kiln_checkpoint)
target_include_directories(kiln_checkpoint SYSTEM PRIVATE ${checkpoint_generated})
target_link_libraries(kiln_checkpoint PUBLIC kiln PRIVATE PkgConfig::CHECKPOINT kiln_base)
# Its loops that fold weights are left to the vectoriser.
set_source_files_properties(src/checkpoint/architectures/span.c PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
set_target_properties(kiln_checkpoint PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 1 EXPORT_NAME checkpoint
                                                 ${fixed_run_path} "$ORIGIN")
install(TARGETS kiln_checkpoint EXPORT kiln-targets)
