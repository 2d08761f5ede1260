add_executable(bench_onnxruntime_call ${PROJECT_SOURCE_DIR}/bench/api/onnxruntime_call.c)
target_include_directories(bench_onnxruntime_call PRIVATE ${PROJECT_SOURCE_DIR}/bindings/onnxruntime)
target_link_libraries(bench_onnxruntime_call PRIVATE kiln kiln_base)
