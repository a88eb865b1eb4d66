cmake_minimum_required(VERSION 3.18...4.0)
project(tf2torch LANGUAGES CXX)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS tf2torch/native/src/*.cc tf2torch/native/binding/*.cc)
nanobind_add_module(_core NOMINSIZE ${sources})
target_compile_features(_core PRIVATE cxx_std_17)
target_compile_options(_core PRIVATE -Wall -Wextra)
target_include_directories(_core PRIVATE tf2torch/native/src)
target_link_libraries(_core PRIVATE Threads::Threads)
install(TARGETS _core LIBRARY DESTINATION tf2torch/native)
