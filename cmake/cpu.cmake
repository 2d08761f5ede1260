# The CPU's vector kernels are compiled once for each instruction set, and src/kernels/cpu/isa.c chooses at run time.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(instruction_sets baseline avx2 avx512)
else()
  set(instruction_sets baseline) # on AArch64, that has NEON
endif()
set(avx2_options -mavx2 -mfma -mf16c)
set(avx512_options ${avx2_options} -mavx512f -mavx512vl -mavx512bw -mavx512dq -mprefer-vector-width=512)

# None of these gives up infinities, NaN or the order of operations. They let loops with conditions become vector code.
set(vector_options -fopenmp-simd -ffp-contract=fast -fno-math-errno -fno-trapping-math)
if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
  list(APPEND vector_options --param=vect-epilogues-nomask=0 -fno-thread-jumps -fno-tree-loop-distribute-patterns
       -fno-schedule-insns) # on Arm, scheduling before registers are allocated spills sums
else()
  list(APPEND vector_options -Wno-pass-failed) # loops that call libm stay scalar
endif()

file(GLOB vector_sources CONFIGURE_DEPENDS src/kernels/cpu/vector/*.c)
foreach(isa ${instruction_sets})
  foreach(source ${vector_sources})
    cmake_path(GET source FILENAME name)
    set(instance ${PROJECT_BINARY_DIR}/vector/${isa}_${name})
    file(CONFIGURE OUTPUT ${instance} CONTENT "#include \"kernels/cpu/vector/${name}\" // NOLINT\n")
    set_source_files_properties(${instance} PROPERTIES COMPILE_OPTIONS "${vector_options};${${isa}_options}"
                                                       COMPILE_DEFINITIONS KILN_ISA=${isa})
    target_sources(kiln_objects PRIVATE ${instance})
  endforeach()
endforeach()
