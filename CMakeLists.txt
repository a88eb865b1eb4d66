cmake_minimum_required(VERSION 3.18...4.0)
project(tf2torch LANGUAGES CXX)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS tf2torch/native/*/*.cc)
list(FILTER sources EXCLUDE REGEX "/native/image/[^/]*$")
nanobind_add_module(_core NOMINSIZE ${sources})
target_compile_features(_core PRIVATE cxx_std_17)
target_compile_options(_core PRIVATE -Wall -Wextra)
target_include_directories(_core PRIVATE tf2torch/native)
target_link_libraries(_core PRIVATE Threads::Threads)
install(TARGETS _core LIBRARY DESTINATION tf2torch/native)

# Images. `_jpeg` is a module of its own, so that all else loads where its library is missing.
set(image tf2torch/native/image)
add_library(resampler STATIC ${image}/resampler.cc ${image}/rows.cc ${image}/taps.cc)
set_target_properties(resampler PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_compile_features(resampler PUBLIC cxx_std_17)
# Fused multiply-adds would round the weights differently on some CPUs.
target_compile_options(resampler PUBLIC -Wall -Wextra -ffp-contract=off)
target_include_directories(resampler PUBLIC tf2torch/native)

nanobind_add_module(_pixels NOMINSIZE ${image}/pixels_module.cc)
target_link_libraries(_pixels PRIVATE resampler)
install(TARGETS _pixels LIBRARY DESTINATION tf2torch/native)

set(TF2TORCH_JPEG AUTO CACHE STRING "Use libjpeg-turbo: AUTO, ON (fail without it) or OFF")
set(use_turbo OFF)
if(TF2TORCH_JPEG)
  find_package(JPEG)
  if(JPEG_FOUND)
    include(CheckCXXSourceCompiles)
    set(CMAKE_REQUIRED_LIBRARIES JPEG::JPEG)
    unset(has_turbo CACHE)  # it may have been installed since the last build
    check_cxx_source_compiles("
      #include <cstdio>
      #include <jpeglib.h>
      #if LIBJPEG_TURBO_VERSION_NUMBER < 2001000
      #error Earlier versions have faults in skipping rows.
      #endif
      int main() { return jpeg_skip_scanlines(0, 0); }" has_turbo)
    set(use_turbo ${has_turbo})
  endif()
endif()
if(use_turbo)
  nanobind_add_module(_jpeg NOMINSIZE ${image}/jpeg_module.cc ${image}/jpeg.cc)
  target_link_libraries(_jpeg PRIVATE resampler JPEG::JPEG)
  set_target_properties(_jpeg PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS _jpeg LIBRARY DESTINATION tf2torch/native)
elseif(TF2TORCH_JPEG AND NOT TF2TORCH_JPEG STREQUAL "AUTO")
  message(FATAL_ERROR "TF2TORCH_JPEG is ON, but libjpeg-turbo 2.1 or later was not found. "
                      "Install its development package, or set TF2TORCH_JPEG to AUTO.")
else()
  message(STATUS "Building without libjpeg-turbo: JPEGs will be decoded whole, by simplejpeg.")
endif()
