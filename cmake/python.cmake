# The Python package. A wheel has the whole installation inside it; an ordinary build lays it out in build/python.
find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND OR KILN_SANITIZE)
  if(SKBUILD)
    message(FATAL_ERROR "The Python package needs the headers of Python 3.11 or later (python3-dev)")
  endif()
  message(STATUS "kiln: no Python package, which needs the headers of Python 3.11 or later, and no sanitizer")
  return()
endif()

set(package ${PROJECT_BINARY_DIR}/python/kiln)
set(python_libraries kiln kiln_checkpoint kiln_upscale kiln_pull)
file(GLOB python_sources CONFIGURE_DEPENDS bindings/python/core/*.c)
add_library(kiln_python MODULE ${python_sources})
target_compile_definitions(kiln_python PRIVATE Py_LIMITED_API=0x030B0000 PY_SSIZE_T_CLEAN)
target_link_libraries(kiln_python PRIVATE ${python_libraries} Python::Module)
set_target_properties(kiln_python PROPERTIES PREFIX "" OUTPUT_NAME _core SUFFIX .abi3.so
                                             LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH "$ORIGIN/lib")

if(SKBUILD)
  install(TARGETS kiln_python LIBRARY DESTINATION .)
  # A wheel cannot hold links, so each library has one name.
  set_property(TARGET ${python_libraries} PROPERTY VERSION)
  set_property(TARGET ${python_libraries} PROPERTY SOVERSION)
  return()
endif()

file(MAKE_DIRECTORY ${package}/bin)
file(CREATE_LINK ../../../kiln ${package}/bin/kiln SYMBOLIC)
file(GLOB python_modules CONFIGURE_DEPENDS bindings/python/kiln/*.py* bindings/python/kiln/py.typed)
foreach(module ${python_modules})
  cmake_path(GET module FILENAME name)
  file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
endforeach()
