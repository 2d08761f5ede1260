# The `kiln` program, which sees the engine through its public API alone.
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
file(GLOB cli_sources CONFIGURE_DEPENDS tools/cli/*.c)
add_executable(kiln_cli ${cli_sources})
target_link_libraries(kiln_cli PRIVATE kiln_base kiln kiln_checkpoint kiln_upscale kiln_pull PkgConfig::JANSSON)
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_BINDIR} OUTPUT_VARIABLE bin_to_lib)
set_target_properties(kiln_cli PROPERTIES OUTPUT_NAME kiln ${fixed_run_path} "$ORIGIN;$ORIGIN/${bin_to_lib}")
install(TARGETS kiln_cli)
if(WIN32) # where front ends look for this name, and a zip holds no links
  install(PROGRAMS $<TARGET_FILE:kiln_cli> TYPE BIN RENAME realesrgan-ncnn-vulkan.exe)
endif()
