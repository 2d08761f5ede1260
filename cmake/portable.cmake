# Embeds each portable kernel, and each that is for Vulkan alone, as kiln_source_<stem>.
file(GLOB kernel_sources CONFIGURE_DEPENDS src/kernels/gpu/portable/*.kernel shaders/*.glsl)
list(FILTER kernel_sources EXCLUDE REGEX "/prelude\\.glsl$")
foreach(file ${kernel_sources})
  cmake_path(GET file STEM stem)
  kiln_embed(kiln_objects kiln_source_${stem} ${file})
endforeach()
