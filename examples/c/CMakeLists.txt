# cmake -S . -B build -Dtensorkit_DIR="$(python -m tensorkit --cmake-dir)" && cmake --build build
cmake_minimum_required(VERSION 3.16...3.31)
project(dense_layer LANGUAGES C)

find_package(tensorkit 0.2 REQUIRED)
add_executable(dense_layer dense_layer.c)
target_link_libraries(dense_layer PRIVATE tensorkit::tensorkit)
add_executable(attention_layer attention_layer.c)
target_link_libraries(attention_layer PRIVATE tensorkit::tensorkit)
