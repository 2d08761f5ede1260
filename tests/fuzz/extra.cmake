# The fuzzers, in the build that tests/fuzz/run makes.
if(NOT KILN_SANITIZE MATCHES "fuzzer-no-link")
  return()
endif()

# fuzz_options(<regular expression for paths> <options...>) adds to the options of some of the engine's files.
get_target_property(engine_sources kiln_objects SOURCES)
list(APPEND engine_sources ${base_sources})
function(fuzz_options paths)
  list(FILTER engine_sources INCLUDE REGEX ${paths})
  set_property(SOURCE ${engine_sources} DIRECTORY ${PROJECT_SOURCE_DIR} APPEND PROPERTY COMPILE_OPTIONS ${ARGN})
endfunction()

# Loops over elements tell the fuzzer nothing, and comparisons only tell it much where they are with a file's own bytes.
fuzz_options("/src/(os|base)/|/src/tensor/type|/simd/" -fno-sanitize=fuzzer-no-link)
fuzz_options("/src/(analysis|backends|compile|device|ir|kernels|model|ops|runtime|task|tensor|tune)/" -fno-sanitize-coverage=trace-cmp)
# With UBSan, clang takes minutes for one vector kernel.
fuzz_options("/simd/" -fno-sanitize=undefined)
# These never run: common.sh asks for AVX2.
fuzz_options("/src/kernels/gpu/|/simd/.*(avx512|vnni)" -O0 -fno-sanitize=all)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  fuzz_options("/simd/.*baseline" -O0)
endif()
# support.c lets NULL + 0 pass, and no other such finding.
target_compile_options(kiln_objects PRIVATE -fsanitize-recover=pointer-overflow)

add_library(fuzz_support OBJECT fuzz/support.c)
add_library(fuzz_model OBJECT fuzz/model.c)
target_link_libraries(fuzz_support PUBLIC test_support)
target_link_libraries(fuzz_model PUBLIC test_support)
target_link_options(fuzz_support INTERFACE -Wl,--wrap=__ubsan_handle_pointer_overflow)
target_link_options(fuzz_model INTERFACE -Wl,--wrap=kiln_plan_execute,--wrap=kiln_task_run_once)

foreach(name onnx ncnn mnn npy y4m metadata cache checkpoint)
  add_executable(fuzz_${name} fuzz/fuzz_${name}.c)
  target_link_libraries(fuzz_${name} PRIVATE fuzz_support)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endforeach()
foreach(name onnx ncnn mnn)
  target_link_libraries(fuzz_${name} PRIVATE fuzz_model)
endforeach()

set(cli ${PROJECT_SOURCE_DIR}/tools/cli)
target_sources(fuzz_npy PRIVATE ${cli}/npy.c ${cli}/compare.c ${cli}/report.c)
target_include_directories(fuzz_npy PRIVATE ${cli})
target_link_libraries(fuzz_npy PRIVATE PkgConfig::JANSSON)

target_sources(fuzz_y4m PRIVATE ${PROJECT_SOURCE_DIR}/src/upscale/video/y4m.c ${PROJECT_SOURCE_DIR}/src/upscale/video/planes.c
                                ${PROJECT_SOURCE_DIR}/src/upscale/support.c)

set(upscale ${PROJECT_SOURCE_DIR}/src/upscale)
target_sources(fuzz_metadata PRIVATE ${upscale}/metadata/exif.c ${upscale}/metadata/xmp.c ${upscale}/metadata/metadata.c
                                     ${upscale}/codecs/animation.c)

# The library's own copy of ONNX's messages would clash with the engine's, which serve as well.
target_sources(fuzz_checkpoint PRIVATE ${checkpoint_sources})
target_include_directories(fuzz_checkpoint SYSTEM PRIVATE ${generated})
target_link_libraries(fuzz_checkpoint PRIVATE PkgConfig::CHECKPOINT)

target_sources(fuzz_cache PRIVATE kernels/cases.c kernels/rows.c)
target_link_options(fuzz_cache PRIVATE -Wl,--wrap=kill)
