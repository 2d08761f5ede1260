add_library(test_kernel_cases STATIC kernels/cases.c kernels/rows.c kernels/trial.c kernels/reference.c
                                     kernels/reference_scalar.c)
target_link_libraries(test_kernel_cases PUBLIC test_support)
target_link_libraries(test_kernels_rows PRIVATE test_kernel_cases)
target_link_libraries(test_kernels_gpu_outliers PRIVATE test_kernel_cases)
target_link_libraries(test_kernels_matrix_shapes PRIVATE test_kernel_cases)
kiln_embed(test_kernels_matrix_shapes matrix_model tests/kernels/matrix_model.glsl)

# kernels/rows runs the best instruction set that the processor has; these run the lesser ones.
set(instruction_sets baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND instruction_sets avx2)
endif()
foreach(isa ${instruction_sets})
  add_test(NAME kernels/rows_${isa} COMMAND test_kernels_rows)
  set_tests_properties(kernels/rows_${isa} PROPERTIES ENVIRONMENT "KILN_TEST_DEVICES=cpu;KILN_CPU_ISA=${isa}")
endforeach()

add_test(NAME kernels/rows_minimum_limits COMMAND test_kernels_rows)
set_tests_properties(kernels/rows_minimum_limits PROPERTIES ENVIRONMENT
                     "KILN_TEST_DEVICES=vulkan;KILN_DEVICE_LIMITS=minimum")
