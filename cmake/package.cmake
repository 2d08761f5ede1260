# The man page, shell completion, and through CPack a tarball and a .deb. docs/install.md describes them.
set(packaging ${PROJECT_SOURCE_DIR}/packaging)

add_library(kiln_tiff_stubs MODULE ${packaging}/tiff_stubs.c)
set_target_properties(kiln_tiff_stubs PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/packaging)
set(tiff_stubs ${PROJECT_BINARY_DIR}/packaging/${CMAKE_SHARED_MODULE_PREFIX}kiln_tiff_stubs${CMAKE_SHARED_MODULE_SUFFIX})

if(SKBUILD)
  option(KILN_PORTABLE_WHEEL "Carry the libraries that the wheel needs, as tools/wheel does" OFF)
  install(CODE "set(root \"\${CMAKE_INSTALL_PREFIX}\")
                set(lib \"\${root}/${CMAKE_INSTALL_LIBDIR}\")
                set(doc \"\${root}/${CMAKE_INSTALL_DOCDIR}\")
                set(tiff_stubs \"${tiff_stubs}\")
                include(\"${packaging}/carry.cmake\")
                carry(${KILN_PORTABLE_WHEEL})")
  return()
endif()

if(NOT CMAKE_CROSSCOMPILING)
  add_custom_command(TARGET kiln_cli POST_BUILD BYPRODUCTS kiln.1
                     COMMAND sh ${packaging}/man-page $<TARGET_FILE:kiln_cli> kiln.1 VERBATIM)
  set_property(TARGET kiln_cli APPEND PROPERTY LINK_DEPENDS ${packaging}/man-page)
  install(FILES ${PROJECT_BINARY_DIR}/kiln.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()
install(FILES ${packaging}/completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME kiln)
install(FILES README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_FILE_NAME kiln-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The kiln project")
set(CPACK_PACKAGE_DESCRIPTION "kiln runs neural networks on the CPU, Vulkan, OpenCL or CUDA, and upscales
pictures. This package has the program, the libraries and their headers.")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${packaging}/finish.cmake)
set(CPACK_KILN_LIBDIR ${CMAKE_INSTALL_LIBDIR})
set(CPACK_KILN_DOCDIR ${CMAKE_INSTALL_DOCDIR})
set(CPACK_KILN_TIFF_STUBS ${tiff_stubs})
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ
                                                WORLD_EXECUTE)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libcurl4, ca-certificates") # loaded at run time, so dpkg-shlibdeps cannot see it
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "mesa-vulkan-drivers | vulkan-icd, ocl-icd-libopencl1, ffmpeg, libheif1")
include(CPack)
