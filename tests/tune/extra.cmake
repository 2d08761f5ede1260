target_link_libraries(test_tune_harness PRIVATE test_kernel_cases)

# The search is tested on made-up kernels and a made-up clock, so that no result depends on the machine's speed.
target_sources(test_tune_search PRIVATE tune/world.c)
target_link_libraries(test_tune_search PRIVATE test_kernel_cases)
foreach(function candidates_find seconds device_compile device_record device_time device_replay task_spills
                 process_id)
  target_link_options(test_tune_search PRIVATE -Wl,--wrap=kiln_${function})
endforeach()
