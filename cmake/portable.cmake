# Embeds each portable kernel, and the GLSL that goes with them, as kiln_source_<stem>.
file(GLOB kernel_sources CONFIGURE_DEPENDS src/kernels/portable/*.kernel)
foreach(file ${kernel_sources} shaders/math.glsl shaders/product_cooperative.glsl)
  cmake_path(GET file STEM stem)
  kiln_embed(kiln_objects kiln_source_${stem} ${file})
endforeach()
