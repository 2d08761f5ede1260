# What .ci/compilers and test_choices.py run.
if(TARGET kiln-glsl)
  add_executable(default_kernels compilers/default_kernels.c compilers/dry_backend.c compilers/cards.c
                                 ${PROJECT_SOURCE_DIR}/src/backends/vulkan/caches.c)
  target_link_libraries(default_kernels PRIVATE test_support)
  target_link_options(default_kernels PRIVATE LINKER:--wrap=kiln_tile_for_cache)
  kiln_embed(default_kernels cuda_prelude cuda/prelude.cuh)
  kiln_embed(default_kernels glsl_prelude shaders/prelude.glsl)
  add_dependencies(default_kernels kiln_backends)
  set_target_properties(default_kernels PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
