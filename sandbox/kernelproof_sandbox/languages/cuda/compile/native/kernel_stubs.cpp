// The host code that nvcc would generate: it registers the device half and launches its kernels.
#include <cuda_runtime_api.h>

extern "C" {
void** __cudaRegisterFatBinary(const void* wrapper);
void __cudaRegisterFatBinaryEnd(void** module);
void __cudaUnregisterFatBinary(void** module);
void __cudaRegisterFunction(void** module, const void* stub, const char* function, const char* name,
                            int thread_limit, void*, void*, void*, void*, void*);
void __cudaRegisterVar(void** module, const void* shadow, const char* address, const char* name,
                       int external, size_t bytes, int constant, int global);
cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void* stream);
cudaError_t __cudaGetKernel(void** handle, const void* stub);
cudaError_t __cudaLaunchKernel(void* handle, dim3 grid, dim3 block, void** arguments, size_t shared,
                               cudaStream_t stream);
int __cxa_atexit(void (*function)(void*), void* argument, void* library);
}

#pragma GCC visibility push(hidden)

extern "C" void* __dso_handle;

// The builder writes this table in assembly; see registration.py. The row of a MODULE, which is the
// fat binary of one source, comes before the rows of its kernels and variables.
enum Space : size_t { KERNEL, GLOBAL, CONSTANT, MODULE };
struct Symbol {
  const char* host;  // null ends the table
  const char* name;
  size_t bytes;
  Space space;
};
extern "C" const Symbol kp_symbols[];

static void unregister_module(void* module) {
  __cudaUnregisterFatBinary(static_cast<void**>(module));
}

__attribute__((constructor(101))) static void register_device_halves() {
  for (const Symbol* each = kp_symbols; each->host;) {
    void** module = __cudaRegisterFatBinary(each->host);
    for (++each; each->host && each->space != MODULE; ++each) {
      if (each->space == KERNEL) {
        __cudaRegisterFunction(module, each->host, each->name, each->name, -1, 0, 0, 0, 0, 0);
      } else {
        __cudaRegisterVar(module, each->host, each->name, each->name, 0, each->bytes,
                          each->space == CONSTANT, 0);
      }
    }
    __cudaRegisterFatBinaryEnd(module);
    __cxa_atexit(unregister_module, module, &__dso_handle);
  }
}

static const void* stub_containing(const char* instruction) {
  for (const Symbol* each = kp_symbols; each->host; ++each) {
    if (each->host < instruction && instruction <= each->host + each->bytes) return each->host;
  }
  return nullptr;
}

namespace kp {

struct Kernel {
  const void* stub;
  void* handle;
};

void kp_start(Kernel* kernel, void** arguments) {
  if (!__atomic_load_n(&kernel->stub, __ATOMIC_ACQUIRE)) {
    const void* stub = stub_containing(static_cast<const char*>(__builtin_return_address(0)));
#if CUDART_VERSION >= 13000
    __cudaGetKernel(&kernel->handle, stub);
#endif
    __atomic_store_n(&kernel->stub, stub, __ATOMIC_RELEASE);
  }
  dim3 grid, block;
  size_t shared;
  cudaStream_t stream;
  if (__cudaPopCallConfiguration(&grid, &block, &shared, &stream) != cudaSuccess) return;
#if CUDART_VERSION >= 13000
  __cudaLaunchKernel(kernel->handle, grid, block, arguments, shared, stream);
#else
  cudaLaunchKernel(kernel->stub, grid, block, arguments, shared, stream);
#endif
}

}  // namespace kp
