# It links the shared libraries, and not the engine's archive, in order to stand between them.
add_executable(test_upscale_library upscale/library.c)
target_link_libraries(test_upscale_library PRIVATE kiln_upscale PkgConfig::CMOCKA ${CMAKE_DL_LIBS})
set_target_properties(test_upscale_library PROPERTIES ENABLE_EXPORTS ON)
add_test(NAME upscale/library COMMAND test_upscale_library WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

add_executable(test_upscale_deflate upscale/deflate.c ${PROJECT_SOURCE_DIR}/src/upscale/codecs/deflate.c)
target_compile_definitions(test_upscale_deflate PRIVATE $<TARGET_PROPERTY:kiln_upscale,COMPILE_DEFINITIONS>)
target_link_libraries(test_upscale_deflate PRIVATE test_support PkgConfig::UPSCALE $<TARGET_NAME_IF_EXISTS:PkgConfig::ISAL>)
add_test(NAME upscale/deflate COMMAND test_upscale_deflate)
