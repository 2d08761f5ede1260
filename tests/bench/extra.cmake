# The kernel checker that bench/gpu carries to a GPU host.
add_executable(gpu_kernels ${PROJECT_SOURCE_DIR}/bench/gpu_kernels.c)
target_link_libraries(gpu_kernels PRIVATE test_kernel_cases)
