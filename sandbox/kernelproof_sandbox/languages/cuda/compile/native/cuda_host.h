// Lets a C++ compiler read CUDA's headers as nvcc's host pass does, with __CUDACC__ defined.
#pragma once

// torch's headers include thrust/complex.h. In newer toolkits that leads to Thrust's CUDA backend,
// whose launches only nvcc can read. Host code that uses Thrust itself is never split.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ > 1300
#define THRUST_DEVICE_SYSTEM THRUST_DEVICE_SYSTEM_CPP
#endif

#define __CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__
#include <crt/host_defines.h>
#undef __annotate__
#define __annotate__(a)

// CUDA's headers include these. They are read first, so that the macros below do not affect them.
#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <cmath>
#include <cstdlib>
#include <new>
#include <utility>

#include <builtin_types.h>
#include <crt/host_config.h>

// Inline PTX becomes a call that cannot link, so host code that reaches any is refused.
extern "C" void kp_device_only();
#define asm(...) kp_device_only()
#define volatile(...) ("call kp_device_only")

// CUDA redeclares the standard math functions without their constexpr, which only nvcc accepts.
namespace kp_redeclared {
using namespace std;
}
#define std kp_redeclared
#include <crt/common_functions.h>
#undef std

#include <cuda_runtime.h>
#ifdef KP_IMPLICIT_HALF_TYPES  // torch's headers include these
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif
#undef asm
#undef volatile
#undef __CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__

namespace kp {

struct Kernel {
  const void* stub;
  void* handle;
};

// These two are named inside submitted code, and their prefix keeps its macros away from them.
// Launches the kernel whose stub calls it, with the configuration that was pushed.
__attribute__((visibility("hidden"))) void kp_start(Kernel* kernel, void** arguments);

template <class T>
void* kp_address(T& value) {
  return (void*)__builtin_addressof(value);
}

}  // namespace kp

// A stub is known by its address, so it must be neither inlined, cloned nor merged with another.
#undef __global__
#ifdef __clang__
#define __global__ __attribute__((noinline, visibility("hidden")))
#else
#define __global__ __attribute__((noipa, visibility("hidden")))
#endif

// The builder finds the stubs of an object by the symbol of kp_kernel.
#define KP_STUB(...)                    \
  static ::kp::Kernel kp_kernel;        \
  void* kp_arguments[] = {__VA_ARGS__}; \
  ::kp::kp_start(&kp_kernel, kp_arguments);

#define KP_DEVICE_ONLY __attribute__((unavailable("host code cannot call a __device__ function")))
