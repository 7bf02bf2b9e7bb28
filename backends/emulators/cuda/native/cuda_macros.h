// The macros that nvcc defines.

#define __CUDACC__ 1
#define __CUDA_ARCH__ 800
#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 8
#define CUDART_VERSION 12080

// These stay in the text for translation.py. cuda_builtins.h then gives them their meaning.
#define __global__ __global__
#define __device__ __device__
#define __shared__ __shared__
#define __constant__ __constant__

#define __host__
#define __noinline__
#define __grid_constant__
#define __managed__
// Lanes find each other by their place in the code, which inlining keeps in the order of the source.
#define __forceinline__ __attribute__((always_inline))
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_assume(condition) ((void)0)
#define __builtin_unreachable __builtin_trap

#define CUDART_INF_F __builtin_inff()
#define CUDART_INF __builtin_inf()
#define CUDART_NAN_F __builtin_bit_cast(float, 0x7fffffffu)
#define CUDART_NAN __builtin_bit_cast(double, 0xfff8000000000000ul)
#define CUDART_PI_F 3.141592654f

// nvcc includes the C library's headers by itself. Parsing them would cost more than compiling a kernel.
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define M_PI 3.14159265358979323846
#define NULL __null
#define INT_MAX __INT_MAX__
#define INT_MIN (-__INT_MAX__ - 1)
#define UINT_MAX (__INT_MAX__ * 2u + 1)
#define FLT_MAX __FLT_MAX__
#define DBL_MAX __DBL_MAX__
#define assert(condition) ((condition) ? (void)0 : __assert_fail(#condition, "", 0, ""))
