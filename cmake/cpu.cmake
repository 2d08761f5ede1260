# The CPU's vector kernels are compiled once for each instruction set, and src/kernels/cpu/isa.c chooses at run time.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(instruction_sets baseline avx2 avx512)
  set(dot_sets avx2_vnni avx512_vnni)
  set(half_sets avx2 avx2_vnni avx512_vnni) # without VNNI, AVX-512 multiplies int16 no faster than f32
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(instruction_sets baseline) # which has NEON
  set(dot_sets neon_dot neon_i8mm)
  set(half_sets neon_fp16 neon_bf16)
else()
  set(instruction_sets baseline)
endif()
set(avx2_options -mavx2 -mfma -mf16c)
set(avx512_options ${avx2_options} -mavx512f -mavx512vl -mavx512bw -mavx512dq -mprefer-vector-width=512)
# The 8- and 16-bit products are also compiled for the extensions that have an instruction for them.
set(avx2_vnni_base avx2)
set(avx2_vnni_options ${avx2_options} -mavxvnni)
set(avx512_vnni_base avx512)
set(avx512_vnni_options ${avx512_options} -mavx512vnni)
set(neon_dot_base baseline)
set(neon_dot_options -march=armv8.2-a+dotprod)
set(avx2_base avx2)
set(neon_i8mm_base baseline)
set(neon_i8mm_options -march=armv8.2-a+dotprod+i8mm)
set(neon_bf16_base baseline)
set(neon_bf16_options -march=armv8.2-a+bf16)
set(neon_fp16_base baseline)
set(neon_fp16_options -march=armv8.2-a+fp16)

# None of these gives up infinities, NaN or the order of operations. They let loops with conditions become vector code.
set(vector_options -fopenmp-simd -ffp-contract=fast -fno-math-errno -fno-trapping-math)
if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
  list(APPEND vector_options --param=vect-epilogues-nomask=0 -fno-thread-jumps -fno-tree-loop-distribute-patterns
       -fno-schedule-insns) # on Arm, scheduling before registers are allocated spills sums
else()
  list(APPEND vector_options -Wno-pass-failed) # loops that call libm stay scalar
endif()

function(add_vector_sources folder set base)
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src src/kernels/cpu/${folder}/*.c)
  foreach(source ${sources})
    cmake_path(GET source FILENAME name)
    set(instance ${PROJECT_BINARY_DIR}/${folder}/${set}_${name})
    file(CONFIGURE OUTPUT ${instance} CONTENT "#include \"${source}\" // NOLINT\n")
    set_source_files_properties(${instance} PROPERTIES COMPILE_OPTIONS "${vector_options};${${set}_options}"
                                                       COMPILE_DEFINITIONS "KILN_ISA=${base};${ARGN}")
    target_sources(kiln_objects PRIVATE ${instance})
  endforeach()
endfunction()

foreach(isa ${instruction_sets})
  add_vector_sources(simd ${isa} ${isa})
  add_vector_sources(simd/dot ${isa} ${isa} KILN_DOT=${isa})
endforeach()
foreach(isa ${dot_sets})
  add_vector_sources(simd/dot ${isa} ${${isa}_base} KILN_DOT=${isa})
endforeach()
foreach(isa ${half_sets})
  add_vector_sources(simd/half ${isa} ${${isa}_base} KILN_HALF=${isa})
endforeach()
