# cmake -S examples -B build -DMODEL=/path/to/model.onnx && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(detect C)
find_package(Threads REQUIRED)
find_program(TOPI_EXT topi-ext REQUIRED)

add_custom_command(
  OUTPUT detector.a detector.h
  COMMAND "${TOPI_EXT}" compile "${MODEL}" --abi c -o detector.a
  DEPENDS "${MODEL}"
  VERBATIM)
add_executable(detect detect.c detector.h)
target_include_directories(detect PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(detect "${CMAKE_CURRENT_BINARY_DIR}/detector.a" m Threads::Threads)
