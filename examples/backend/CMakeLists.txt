# A back end that is built outside kiln's tree:
#   cmake -B build && cmake --build build && KILN_BACKEND_PATH=build kiln devices
cmake_minimum_required(VERSION 3.22)
project(kiln_example LANGUAGES C)
find_package(kiln REQUIRED)

add_library(kiln_example MODULE example.c)
set_target_properties(kiln_example PROPERTIES PREFIX "")
target_compile_definitions(kiln_example PRIVATE PRELUDE_PATH="${PROJECT_SOURCE_DIR}/prelude.hpp")
# A back end uses kiln's headers, and links nothing of it.
target_include_directories(kiln_example PRIVATE $<TARGET_PROPERTY:kiln::kiln,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(kiln_example PRIVATE ${CMAKE_DL_LIBS})
