// CUDA's keywords, thread indices, barriers, shuffles and atomics, for g++.
// No system header is included here: parsing one costs more than compiling a kernel.

#define __global__
#define __device__
// library.h says why these two are thread_local.
#define __shared__ thread_local
#define __constant__ thread_local __attribute__((section(".tdata")))
#define __launch_bounds__(...)
#define EMU_IGNORE(...)
#define EMU_REQUIRE_LAUNCH_BOUNDS(max_threads, ...) stridewise_launch_bounds(max_threads);
#define EMU_LOCAL_ARRAY(name, has_initializer)                                            \
  auto& name = *(decltype(emu_own_##name)*)stridewise_local_array(                            \
      emu_own_##name, #name, sizeof emu_own_##name, has_initializer || !__has_trivial_constructor(decltype(emu_own_##name)));
// Without this, the host's main function would be linked, and with it all that it calls.
#define main emu_main

using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;
using size_t = unsigned long;
using uintptr_t = unsigned long;
using ptrdiff_t = long;
using uint = unsigned;

struct emu_dim3 { unsigned x, y, z; };
enum emu_shuffle_mode { emu_index, emu_up, emu_down, emu_xor };

extern "C" {
// Constant for any one thread; the runtime sets them whenever it switches threads.
extern const emu_dim3 threadIdx asm("stridewise_thread_index"), blockIdx asm("stridewise_block_index"),
    blockDim asm("stridewise_block_size"), gridDim asm("stridewise_grid_size");

void stridewise_launch_bounds(long max_threads);
void* stridewise_local_array(const volatile void* original, const char* name, size_t size, bool initialised);
void stridewise_begin_atomic(const volatile void* address, size_t size, bool swaps);
void stridewise_shuffle(unsigned mask, void* value, size_t size, int mode, int operand, int width);
int __syncthreads_count(int predicate) asm("stridewise_sync_threads");
void __syncthreads(int unused = 0) asm("stridewise_sync_threads");
unsigned __ballot_sync(unsigned mask, int predicate) asm("stridewise_ballot");
void __threadfence() asm("stridewise_fence"), __threadfence_block() asm("stridewise_fence");
void __syncwarp(unsigned mask = ~0u) asm("stridewise_sync_warp");
unsigned __activemask() asm("stridewise_active_mask");

int printf(const char* format, ...);
void* memcpy(void* __restrict target, const void* __restrict source, size_t size) noexcept;
void* memset(void* target, int value, size_t size) noexcept;
void __assert_fail(const char* condition, const char* file, unsigned line, const char* function) noexcept;

// What async_copies.py puts in the place of inline PTX.
size_t __cvta_generic_to_shared(const void* pointer) asm("stridewise_shared_address");
void stridewise_start_copy(unsigned target, size_t source, unsigned size, unsigned source_size);
void stridewise_commit_copies();
void stridewise_unsupported(const char* what);
void stridewise_wait_for_copies(unsigned newest);
void stridewise_fill_shared(unsigned target, unsigned size, unsigned word);
}

constexpr int warpSize = 32;

#define EMU_SHUFFLE(name, mode)                                                 \
  template <class T> T name(unsigned mask, T value, int operand, int width = 32) { \
    stridewise_shuffle(mask, &value, sizeof value, mode, operand, width);              \
    return value;                                                               \
  }
EMU_SHUFFLE(__shfl_sync, emu_index)
EMU_SHUFFLE(__shfl_up_sync, emu_up)
EMU_SHUFFLE(__shfl_down_sync, emu_down)
EMU_SHUFFLE(__shfl_xor_sync, emu_xor)

template <class T> T __ldg(const T* address) { return *address; }

template <bool> struct emu_if;
template <> struct emu_if<true> { using type = int; };
template <class T, class... Types> constexpr bool emu_is_among = (__is_same(T, Types) || ...);
#define EMU_INTEGERS_AND(...) (emu_is_among<T, int, unsigned, unsigned long long, __VA_ARGS__>)

// An atomic exists only for the types T that CUDA has it for, which `has_type` tells.
// Threads switch only at barriers, so a plain update is atomic. It is made on a copy, because the
// instrumented accesses of a class type would count as plain ones.
#define EMU_ATOMIC(name, has_type, parameters, updated, ...)                             \
  template <class T, class U, typename emu_if<has_type>::type = 0>                       \
  __attribute__((no_sanitize("thread"))) T name parameters {                             \
    T old, value = T(operand);                                                           \
    stridewise_begin_atomic(address, sizeof old, bool(__VA_ARGS__));                     \
    __builtin_memcpy((void*)&old, address, sizeof old);                                  \
    value = updated;                                                                     \
    __builtin_memcpy((void*)address, &value, sizeof old);                                \
    return old;                                                                          \
  }
EMU_ATOMIC(atomicAdd, EMU_INTEGERS_AND(float, double) || __is_class(T), (T* address, U operand), old + value)
EMU_ATOMIC(atomicSub, (emu_is_among<T, int, unsigned>), (T* address, U operand), old - value)
EMU_ATOMIC(atomicExch, EMU_INTEGERS_AND(float), (T* address, U operand), value)
EMU_ATOMIC(atomicMin, EMU_INTEGERS_AND(long long), (T* address, U operand), value < old ? value : old)
EMU_ATOMIC(atomicMax, EMU_INTEGERS_AND(long long), (T* address, U operand), value > old ? value : old)
EMU_ATOMIC(atomicAnd, EMU_INTEGERS_AND(long long), (T* address, U operand), old & value)
EMU_ATOMIC(atomicOr, EMU_INTEGERS_AND(long long), (T* address, U operand), old | value)
EMU_ATOMIC(atomicXor, EMU_INTEGERS_AND(long long), (T* address, U operand), old ^ value)
EMU_ATOMIC(atomicCAS, EMU_INTEGERS_AND(unsigned short), (T* address, decltype(+T()) expected, U operand),
           old == expected ? value : old, true)
