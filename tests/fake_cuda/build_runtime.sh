#!/bin/sh
# usage: build_runtime.sh PYTHON OUTDIR
# then:  LD_PRELOAD=OUTDIR/libcuda.so.1 LD_LIBRARY_PATH=OUTDIR FAKE_CUDA_LOG=file PYTHON ...
# PYTHON has a CUDA 13 build of torch, whose packages bring the headers.
set -e; mkdir -p "$2"
site=$("$1" -c "import sysconfig; print(sysconfig.get_path('purelib'))")
c++ -std=c++17 -shared -fPIC -O1 -Wl,-Bsymbolic \
  -I"$site/nvidia/cu13/include" -I"$site/triton/backends/nvidia/include" \
  -o "$2/libcuda.so.1" "$(dirname "$0")/runtime.cc"
