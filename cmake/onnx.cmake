# The ONNX importer's messages, generated from its own .proto.
find_program(PROTOC_C protoc-c REQUIRED)
set(onnx_source ${PROJECT_SOURCE_DIR}/src/import/onnx)
set(onnx_generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${onnx_generated})
add_custom_command(
  OUTPUT ${onnx_generated}/onnx.pb-c.c ${onnx_generated}/onnx.pb-c.h
  COMMAND ${PROTOC_C} --proto_path=${onnx_source} --c_out=${onnx_generated} onnx.proto
  DEPENDS ${onnx_source}/onnx.proto
  VERBATIM)
target_sources(kiln_objects PRIVATE ${onnx_generated}/onnx.pb-c.c)
target_include_directories(kiln_objects SYSTEM PRIVATE ${onnx_generated})
