# libonnxruntime: ONNX Runtime's C API on kiln's public API. It has a folder of its own, so it never shadows a real one.
set(onnxruntime_newest_version 32)
set(onnxruntime_folder ${PROJECT_BINARY_DIR}/onnxruntime)
set(onnxruntime_destination ${CMAKE_INSTALL_LIBDIR}/kiln/onnxruntime)

file(GLOB onnxruntime_sources CONFIGURE_DEPENDS bindings/onnxruntime/*.c)
add_library(kiln_onnxruntime SHARED ${onnxruntime_sources})
target_compile_definitions(kiln_onnxruntime PRIVATE ORT_NEWEST_VERSION=${onnxruntime_newest_version}
                                                    KILN_VERSION="${PROJECT_VERSION}")
target_link_libraries(kiln_onnxruntime PRIVATE kiln kiln_base)
if(WIN32) # a library finds those that it needs only beside itself or its program
  set_target_properties(kiln_onnxruntime PROPERTIES PREFIX "" OUTPUT_NAME onnxruntime)
  install(TARGETS kiln_onnxruntime)
  return()
endif()

# People copy this one file over a program's own, so it finds libkiln by the absolute path too.
set_target_properties(kiln_onnxruntime PROPERTIES OUTPUT_NAME onnxruntime LIBRARY_OUTPUT_DIRECTORY ${onnxruntime_folder}
                      BUILD_RPATH_USE_ORIGIN OFF INSTALL_RPATH "$ORIGIN/../..;${CMAKE_INSTALL_FULL_LIBDIR}")

# A program asks for OrtGetApiBase@VERS_1.28.2, say, after the release that it was linked to. The loader requires that
# the library define the version, and then accepts a symbol that has none. So each release gets an empty version.
set(symbol_versions "")
set(old_names "")
foreach(minor RANGE ${onnxruntime_newest_version})
  foreach(patch RANGE 9)
    string(APPEND symbol_versions "VERS_1.${minor}.${patch} {};\n")
    if(minor LESS_EQUAL 18 AND patch LESS_EQUAL 3) # until then the whole version was part of the library's name
      list(APPEND old_names libonnxruntime.so.1.${minor}.${patch})
    endif()
  endforeach()
endforeach()
file(CONFIGURE OUTPUT ${generated}/onnxruntime.map CONTENT "${symbol_versions}")
# Some bindings unload the library when they are done, while kiln's threads and drivers must stay.
target_link_options(kiln_onnxruntime PRIVATE LINKER:--version-script=${generated}/onnxruntime.map LINKER:-z,nodelete)

install(TARGETS kiln_onnxruntime LIBRARY DESTINATION ${onnxruntime_destination})
if(SKBUILD) # a wheel cannot hold links
  return()
endif()
set_target_properties(kiln_onnxruntime PROPERTIES SOVERSION 1)
file(MAKE_DIRECTORY ${onnxruntime_folder})
foreach(name ${old_names})
  file(CREATE_LINK libonnxruntime.so.1 ${onnxruntime_folder}/${name} SYMBOLIC)
  install(FILES ${onnxruntime_folder}/${name} DESTINATION ${onnxruntime_destination})
endforeach()
