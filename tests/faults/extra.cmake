if(NOT CMAKE_SIZEOF_VOID_P EQUAL 8 OR NOT TARGET kiln_upscale OR KILN_STATIC_BACKENDS)
  return()
endif()

# It holds the upscaler and the engine itself, so that the linker can put its own functions between their parts.
add_executable(test_faults faults/sweep.c faults/uses.c faults/driver.c $<TARGET_OBJECTS:kiln_upscale>)
get_target_property(upscale_libraries kiln_upscale LINK_LIBRARIES)
list(REMOVE_ITEM upscale_libraries kiln kiln_base)
target_link_libraries(test_faults PRIVATE test_kernel_cases ${upscale_libraries})
target_link_options(test_faults PRIVATE
                    LINKER:--wrap=kiln_library_find,--wrap=kiln_system_may_have_gpu,--wrap=kiln_registry_open_best)
set_target_properties(test_faults PROPERTIES ENABLE_EXPORTS ON)

foreach(name vulkan opencl)
  if(TARGET kiln_${name})
    add_test(NAME faults/${name} COMMAND test_faults ${name})
    add_test(NAME faults/${name}_staged COMMAND test_faults ${name} load)
    set_property(TEST faults/${name}_staged PROPERTY ENVIRONMENT KILN_DEVICE_LIMITS=minimum)
  endif()
endforeach()
if(TARGET stand_in_driver)
  add_dependencies(test_faults cuda_stand_in)
  kiln_test_on_stand_in(faults 90 test_faults cuda)
endif()
