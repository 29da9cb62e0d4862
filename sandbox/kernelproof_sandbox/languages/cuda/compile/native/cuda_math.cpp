// rsqrtf, erfinv and the other host functions that nvcc adds to the end of every file.
#include <math.h>
#include <string.h>

#define __CUDA_INTERNAL_COMPILATION__
#define __CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__
#define __FUNC_MACRO_H__
#define __func__(declaration) __attribute__((weak)) declaration
#pragma GCC visibility push(hidden)
extern "C" {
// From CUDA 13.2 on, this comes from a header that only nvcc reads. It must agree with glibc.
#if __GLIBC_PREREQ(2, 42)
#define _NV_RSQRT_SPECIFIER noexcept(true)
#else
#define _NV_RSQRT_SPECIFIER
#endif
#include <crt/math_functions.hpp>
}
