foreach(function malloc calloc realloc posix_memalign strdup strndup free)
  target_link_options(test_runtime_allocations PRIVATE -Wl,--wrap=${function})
endforeach()
