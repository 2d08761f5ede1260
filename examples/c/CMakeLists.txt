cmake_minimum_required(VERSION 3.22)
project(classify C)

find_package(kiln 0.1 REQUIRED)
find_package(JPEG REQUIRED)
add_executable(classify classify.c)
target_link_libraries(classify PRIVATE kiln::kiln kiln::pull JPEG::JPEG)
