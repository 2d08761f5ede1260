pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
if(NOT CMOCKA_FOUND)
  message(STATUS "kiln: no cmocka, so no tests")
  return()
endif()

file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC kiln_internal PkgConfig::CMOCKA)

# These fork, or stand in for Linux or its drivers.
set(posix_tests backends/failover backends/toolkit backends/validation cuda/nvrtc os/cgroups os/cores runtime/allocations
                runtime/fork tune/search)

# Each <folder>/test_<name>.c is a program, the test <folder>/<name>. A folder's extra.cmake adds to its tests.
file(GLOB programs CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.c)
foreach(source ${programs})
  string(REGEX REPLACE "/test_(.*)\\.c$" "/\\1" name ${source})
  string(REPLACE "/" "_" program test_${name})
  add_executable(${program} ${source})
  target_link_libraries(${program} PRIVATE test_support)
  if(WIN32 AND name IN_LIST posix_tests)
    set_target_properties(${program} PROPERTIES EXCLUDE_FROM_ALL ON)
  else()
    add_test(NAME ${name} COMMAND ${program} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  endif()
endforeach()

file(GLOB extras CONFIGURE_DEPENDS */extra.cmake)
if(WIN32)
  list(FILTER extras INCLUDE REGEX "/(backends|kernels|tune)/extra")
endif()
foreach(extra ${extras})
  include(${extra})
endforeach()
