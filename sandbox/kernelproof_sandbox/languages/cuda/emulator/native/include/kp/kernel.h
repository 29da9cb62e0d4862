// Support for the rewritten source: kernels that launch their own bodies, and shared variables.
#pragma once
#include <initializer_list>
#include <type_traits>
#include <typeinfo>

#include "abi.h"
#include "vector_types.h"

#ifdef KP_CUDA_ARCH
// The linker defines these at the start and the end of the section.
extern "C" const kp_shared_site __start_kp_shared_sites[] __attribute__((visibility("hidden")));
extern "C" const kp_shared_site __stop_kp_shared_sites[] __attribute__((visibility("hidden")));
asm(".pushsection kp_shared_sites, \"aR\"; .balign 4; .long 0, 0, 0; .popsection");

namespace kp {

template <class T>
kp_pointer_argument kp_argument(const char* name, T value) {
  if constexpr (std::is_convertible_v<T, const volatile void*> && std::is_pointer_v<T>) {
    return {name, value};
  } else {
    return {};
  }
}

// With everything inlined, as nvcc has it, the order of addresses follows the order of the source.
template <class Body>
__attribute__((flatten, noipa)) void run_thread(Body body) {
  body();
}

template <class Body>
__attribute__((no_sanitize("thread", "alignment"))) void enter_thread(const void* body) {
  run_thread<Body>(*static_cast<const Body*>(body));
}

template <class Body>
__attribute__((always_inline)) inline void kp_start(
    unsigned bound, std::initializer_list<kp_pointer_argument> arguments, Body body) {
  // Stale bytes in the padding between captured arguments could be mistaken for pointers.
  if constexpr (std::is_trivially_copyable_v<Body>) __builtin_clear_padding(&body);
  const kp_kernel kernel = {typeid(Body).name(),     enter_thread<Body>,
                            (void*)run_thread<Body>, &body,
                            sizeof body,             arguments.begin(),
                            arguments.size(),        __start_kp_shared_sites,
                            __stop_kp_shared_sites,  bound};
  kp_run_kernel(&kernel);
}

}  // namespace kp

#define KP_TYPE_OF(name) kp_type_of_##name
// The site lets the runtime add up a kernel's static shared memory before it launches.
#define KP_SHARED(name)                                                                  \
  static char kp_key_of_##name;                                                          \
  asm volatile("1: .pushsection kp_shared_sites, \"aR\"; .long 1b - ., %c0, %c1; .popsection" \
               : : "n"(__COUNTER__), "n"(sizeof(KP_TYPE_OF(name))));                     \
  auto& name = *(KP_TYPE_OF(name)*)kp_static_shared(&kp_key_of_##name, #name,            \
                                                    sizeof(KP_TYPE_OF(name)), false)
#define KP_DYNAMIC_SHARED(name) auto& name = *(KP_TYPE_OF(name)*)kp_dynamic_shared()
#define KP_FILE_SHARED(name)                                                             \
  static char kp_key_of_##name;                                                          \
  static thread_local auto& name = *(KP_TYPE_OF(name)*)kp_static_shared(                 \
      &kp_key_of_##name, #name, sizeof(KP_TYPE_OF(name)), true)
#define KP_FILE_DYNAMIC_SHARED(name) static thread_local KP_DYNAMIC_SHARED(name)

// Never defined, so the link fails if, and only if, a kernel can reach one of these.
extern "C" __attribute__((visibility("hidden"))) void kp_lacks_inline_ptx();
#define KP_INLINE_PTX(...) kp_lacks_inline_ptx()
#else
// The builder finds the kernels that host code uses by this variable's symbol.
#define KP_STUB(...) static volatile char kp_kernel; kp_kernel = 1;
#define KP_DEVICE_ONLY
#endif
extern "C" __attribute__((visibility("hidden"))) void kp_lacks_grid_sync();
