# The back end's own use of NVRTC, which needs no driver.
target_sources(test_cuda_nvrtc PRIVATE ${PROJECT_SOURCE_DIR}/src/backends/cuda/nvrtc.c
                                       ${PROJECT_SOURCE_DIR}/src/backends/cuda/toolkit.c)
target_link_libraries(test_cuda_nvrtc PRIVATE test_kernel_cases)
kiln_embed(test_cuda_nvrtc cuda_prelude cuda/prelude.cuh)

if(NOT TARGET kiln_cuda)
  return()
endif()

find_path(CUDA_HEADERS nvrtc.h HINTS ENV CUDA_HOME /usr/local/cuda /opt/cuda PATH_SUFFIXES include)
if(CUDA_HEADERS AND EXISTS ${CUDA_HEADERS}/cuda.h AND EXISTS ${CUDA_HEADERS}/cublasLt.h)
  target_sources(test_cuda_nvrtc PRIVATE cuda/declarations.c)
  target_include_directories(test_cuda_nvrtc SYSTEM PRIVATE ${CUDA_HEADERS})
else()
  message(STATUS "kiln: CUDA's declarations are not checked, for want of the toolkit")
endif()

# The stand-in driver and compiler. KILN_BACKEND_PATH=<build>/tests/cuda_stand_in makes any program use them.
find_program(STAND_IN_COMPILER NAMES g++ c++)
if(NOT STAND_IN_COMPILER)
  message(STATUS "kiln: no CUDA stand-in, for want of g++")
  return()
endif()
set(stand_in ${CMAKE_CURRENT_BINARY_DIR}/cuda_stand_in)
add_custom_target(cuda_stand_in)
add_library(stand_in_driver MODULE cuda/stand_in/driver.c cuda/stand_in/cublas.c cuda/stand_in/threads.c
                                  ${PROJECT_SOURCE_DIR}/src/tensor/type.c)
add_library(stand_in_compiler MODULE cuda/stand_in/compiler.c)
set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1)
set_target_properties(stand_in_compiler PROPERTIES OUTPUT_NAME nvrtc SUFFIX .so.13)
target_compile_definitions(stand_in_compiler PRIVATE HOST_COMPILER="${STAND_IN_COMPILER}"
                                                     STAND_IN_FOLDER="${CMAKE_CURRENT_LIST_DIR}/stand_in")
add_custom_command(TARGET stand_in_driver POST_BUILD
                   COMMAND ${CMAKE_COMMAND} -E create_symlink libcuda.so.1 ${stand_in}/libcublasLt.so.13)
set_source_files_properties(cuda/stand_in/threads.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=all) # it switches stacks
foreach(library stand_in_driver stand_in_compiler)
  set_target_properties(${library} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${stand_in})
  target_include_directories(${library} PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${library} PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
  add_dependencies(cuda_stand_in ${library})
endforeach()

# kiln_test_on_stand_in(<name> <architecture> <command>...)
function(kiln_test_on_stand_in name architecture)
  add_test(NAME cuda/${name} COMMAND ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_property(TEST cuda/${name} PROPERTY ENVIRONMENT KILN_BACKEND_PATH=${stand_in} KILN_TEST_DEVICES=cuda
               KILN_TEST_REQUIRE=cuda CUDA_STAND_IN_ARCHITECTURE=${architecture})
endfunction()

kiln_test_on_stand_in(stand_in_conformance 90 test_backends_conformance)

# Each candidate has to be compiled, so a few from each family are run unless KILN_TEST_ALL=1.
function(kiln_test_rows_on_stand_in name architecture sample)
  kiln_test_on_stand_in(${name} ${architecture} sh -c
    "[ \"\${KILN_TEST_ALL:-0}\" != 0 ] || export KILN_TEST_SAMPLE=${sample} && exec \"$0\" \"$@\""
    $<TARGET_FILE:test_kernels_rows> ${ARGN})
endfunction()

kiln_test_rows_on_stand_in(stand_in_rows 90 1)
kiln_test_rows_on_stand_in(stand_in_rows_hopper 90 3 half mma)
kiln_test_rows_on_stand_in(stand_in_rows_tma 90 3 half tma)
kiln_test_rows_on_stand_in(stand_in_rows_geforce 86 3 half mma_halo) # it accumulates in f16
kiln_test_rows_on_stand_in(stand_in_rows_tma_store 90 1 3x3_tall_slice "1 0 1")
kiln_test_rows_on_stand_in(stand_in_rows_turing 75 1 half mma) # it has no asynchronous copies
kiln_test_rows_on_stand_in(stand_in_rows_stacked_taps 90 2 3x2_narrow "1 0 0 1") # swizzled and planar
