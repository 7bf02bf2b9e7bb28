// CUDA's keywords, thread indices, barriers, shuffles and atomics, for g++.
// No system header is included here: parsing one costs more than compiling a kernel.

#define __CUDA_ARCH__ 800
#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 8
// The runtime checks the alignment of scalars, and g++ that of vectors, inside their copy functions.
#define __global__ __attribute__((no_sanitize("alignment")))
#define __host__
#define __device__
// A barrier is known by its address, so one in a helper must be inlined at each of its callers.
#define __forceinline__ __attribute__((always_inline))
#define __launch_bounds__(...)
#define __align__(n) alignas(n)

using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;
using size_t = unsigned long;

struct emu_dim3 { unsigned x, y, z; };
union emu_argument { void* pointer; long integer; double real; };
enum emu_shuffle_mode { emu_index, emu_up, emu_down, emu_xor };

extern "C" {
// Constant for any one thread; the runtime sets them whenever it switches threads.
extern const emu_dim3 threadIdx asm("stridewise_thread_index"), blockIdx asm("stridewise_block_index"),
    blockDim asm("stridewise_block_size"), gridDim asm("stridewise_grid_size");

void stridewise_at_line(int line);
void* stridewise_local_array(int number, const char* name, size_t size);
void* stridewise_shared_array(int number, const char* name, size_t size);
void* stridewise_dynamic_shared_array(const char* name);
void stridewise_begin_atomic(void* address, size_t size);
void stridewise_shuffle(unsigned mask, void* value, size_t size, int mode, int operand, int width);
void __syncthreads() asm("stridewise_sync_threads");
void __syncwarp(unsigned mask = ~0u) asm("stridewise_sync_warp");
unsigned __activemask() asm("stridewise_active_mask");

// What async_copies.py puts in the place of inline PTX.
size_t __cvta_generic_to_shared(const void* pointer) asm("stridewise_shared_address");
void stridewise_start_copy(unsigned target, size_t source, unsigned size, unsigned source_size);
void stridewise_commit_copies();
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

// Threads switch only at barriers, so a plain update is atomic. It is made on a copy, because the
// instrumented accesses of a class type would count as plain ones.
#define EMU_ATOMIC(name, parameters, updated)                                               \
  template <class T, class U> __attribute__((no_sanitize("thread"))) T name parameters {    \
    T old, value = T(operand);                                                              \
    stridewise_begin_atomic(address, sizeof old);                                                  \
    __builtin_memcpy((void*)&old, address, sizeof old);                                     \
    value = updated;                                                                        \
    __builtin_memcpy((void*)address, &value, sizeof old);                                   \
    return old;                                                                             \
  }
EMU_ATOMIC(atomicAdd, (T* address, U operand), old + value)
EMU_ATOMIC(atomicSub, (T* address, U operand), old - value)
EMU_ATOMIC(atomicExch, (T* address, U operand), value)
EMU_ATOMIC(atomicMin, (T* address, U operand), value < old ? value : old)
EMU_ATOMIC(atomicMax, (T* address, U operand), value > old ? value : old)
EMU_ATOMIC(atomicAnd, (T* address, U operand), old & value)
EMU_ATOMIC(atomicOr, (T* address, U operand), old | value)
EMU_ATOMIC(atomicXor, (T* address, U operand), old ^ value)
EMU_ATOMIC(atomicCAS, (T* address, decltype(+T()) expected, U operand), old == expected ? value : old)
