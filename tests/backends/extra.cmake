kiln_embed(test_backends_conformance mirror_kernel tests/backends/mirror.kernel)

add_test(NAME backends/conformance_minimum COMMAND test_backends_conformance WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_property(TEST backends/conformance_minimum APPEND PROPERTY ENVIRONMENT KILN_DEVICE_LIMITS=minimum)

set_target_properties(test_backends_validation PROPERTIES ENABLE_EXPORTS ON)
find_file(VULKAN_VALIDATION_LAYER VkLayer_khronos_validation.json PATH_SUFFIXES share/vulkan/explicit_layer.d)
if(VULKAN_VALIDATION_LAYER)
  set(KILN_VALIDATION_ENVIRONMENT VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation
                                  VK_LAYER_SETTINGS_PATH=${CMAKE_CURRENT_LIST_DIR})
  set_property(TEST backends/conformance backends/conformance_minimum backends/validation APPEND
               PROPERTY ENVIRONMENT ${KILN_VALIDATION_ENVIRONMENT})
else()
  message(STATUS "kiln: Vulkan is tested without validation, for want of vulkan-validationlayers")
endif()

set(mock_folder ${CMAKE_CURRENT_BINARY_DIR}/mock_backends)
target_compile_definitions(test_backends_registry PRIVATE MOCK_FOLDER="${mock_folder}")
foreach(name cuda vulkan opencl plugin)
  add_library(mock_${name} MODULE backends/mock_backend.c)
  target_include_directories(mock_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(mock_${name} PRIVATE MOCK_NAME="${name}")
  set_target_properties(mock_${name} PROPERTIES PREFIX "" OUTPUT_NAME kiln_${name} LIBRARY_OUTPUT_DIRECTORY ${mock_folder})
  add_dependencies(test_backends_registry mock_${name})
endforeach()

target_sources(test_backends_pace PRIVATE ${PROJECT_SOURCE_DIR}/src/backends/shared/pace.c)

# The back end with broken kernels: as the device "faulty", and in another folder as two that "auto" chooses between.
target_link_options(test_backends_failover PRIVATE -Wl,--wrap=kiln_system_may_have_gpu)
target_compile_definitions(test_backends_failover PRIVATE BUILD_FOLDER="${PROJECT_BINARY_DIR}")
foreach(path faulty/faulty faulty_auto/cuda faulty_auto/opencl)
  cmake_path(GET path FILENAME name)
  cmake_path(GET path PARENT_PATH folder)
  add_library(faulty_${name} MODULE EXCLUDE_FROM_ALL backends/faulty_backend.c)
  target_include_directories(faulty_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(faulty_${name} PRIVATE FAULTY_NAME="${name}")
  set_target_properties(faulty_${name} PROPERTIES PREFIX "" OUTPUT_NAME kiln_${name}
                                                  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  add_dependencies(test_backends_failover faulty_${name})
endforeach()
target_sources(test_backends_toolkit PRIVATE ${PROJECT_SOURCE_DIR}/src/backends/cuda/toolkit.c)
