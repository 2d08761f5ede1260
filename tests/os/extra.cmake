foreach(function open sysconf sched_getaffinity sched_setaffinity)
  target_link_options(test_os_cores PRIVATE -Wl,--wrap=${function})
endforeach()
target_link_options(test_os_cgroups PRIVATE -Wl,--wrap=open)
