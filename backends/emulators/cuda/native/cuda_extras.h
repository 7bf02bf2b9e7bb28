// What people use and generated kernels do not. It is apart because each line slows every compilation.

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  dim3(const emu_dim3& v) : x(v.x), y(v.y), z(v.z) {}
};

inline void __trap() { __assert_fail("that __trap() is not called", "", 0, ""); }
inline int __syncthreads_or(int predicate) { return __syncthreads_count(predicate) > 0; }
inline int __syncthreads_and(int predicate) { return __syncthreads_count(!predicate) == 0; }
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return __ballot_sync(mask, !predicate) == 0; }

inline void __pipeline_memcpy_async(void* target, const void* source, size_t size, size_t zeros = 0) {
  stridewise_start_copy(__cvta_generic_to_shared(target), size_t(source), size, size - zeros);
}
inline void __pipeline_commit() { stridewise_commit_copies(); }
inline void __pipeline_wait_prior(size_t newest) { stridewise_wait_for_copies(newest); }

#define __ldca __ldg
#define __ldcg __ldg
#define __ldcs __ldg
EMU_ATOMIC(atomicInc, __is_same(T, unsigned), (T* address, U operand), old >= value ? 0 : old + 1)
EMU_ATOMIC(atomicDec, __is_same(T, unsigned), (T* address, U operand), old == 0 || old > value ? value : old - 1)
#define atomicAdd_block atomicAdd

// The overloads for float are templates, so that they give way to those of <math.h> if it is included.
template <class T> struct emu_only_float;
template <> struct emu_only_float<float> { using type = float; };
#undef EMU_UNARY
#undef EMU_BINARY
#define EMU_UNARY(name) template <class T> typename emu_only_float<T>::type name(T x) { return name##f(x); }
#define EMU_BINARY(name) template <class T> typename emu_only_float<T>::type name(T x, T y) { return name##f(x, y); }
EMU_MATH_FUNCTIONS
extern "C" float fmaf(float, float, float) noexcept;
extern "C" double fma(double, double, double) noexcept;
template <class T> typename emu_only_float<T>::type fma(T x, T y, T z) { return fmaf(x, y, z); }

template <class T> auto abs(T x) -> decltype(+x) { return x <= 0 ? 0 - x : +x; }
template <class... None> bool isnan(double x) { return x != x; }
template <class... None> bool isinf(double x) { return __builtin_isinf(x); }
template <class... None> bool isfinite(double x) { return __builtin_isfinite(x); }

inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float __fdividef(float x, float y) { return x / y; }
inline float __fadd_rn(float x, float y) { return x + y; }
inline float __fsub_rn(float x, float y) { return x - y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline float __fdiv_rn(float x, float y) { return x / y; }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline float __int2float_rn(int x) { return x; }
inline int __float2int_rn(float x) { return rintf(x); }
inline int __float2int_rd(float x) { return floorf(x); }
inline int __float2int_rz(float x) { return x; }
inline unsigned __umulhi(unsigned x, unsigned y) { return 1ul * x * y >> 32; }
inline int __mul24(int x, int y) { return (x << 8 >> 8) * (y << 8 >> 8); }
inline unsigned __umul24(unsigned x, unsigned y) { return (x & 0xffffff) * (y & 0xffffff); }

#define EMU_BIT_CAST(name, From, To) inline To name(From x) { return __builtin_bit_cast(To, x); }
EMU_BIT_CAST(__float_as_int, float, int) EMU_BIT_CAST(__int_as_float, int, float)
EMU_BIT_CAST(__float_as_uint, float, unsigned) EMU_BIT_CAST(__uint_as_float, unsigned, float)
EMU_BIT_CAST(__double_as_longlong, double, long long) EMU_BIT_CAST(__longlong_as_double, long long, double)

#define __ffs __builtin_ffs

// Numbers of different types are compared in their common type.
template <class A, class B> using emu_if_mixed = typename emu_if<!__is_same(A, B) && !__is_class(A) && !__is_class(B)>::type;
#define EMU_MIXED(name)                                                                    \
  template <class A, class B, emu_if_mixed<A, B> = 0> auto name(A a, B b) -> decltype(a + b) { \
    return name(decltype(a + b)(a), decltype(a + b)(b));                                   \
  }
EMU_MIXED(min)
EMU_MIXED(max)

#ifdef EMU_VIA_FLOAT  // cuda_half.h is included
// Arithmetic on half2 and nv_bfloat162.
#define EMU_PAIR emu_vector2<emu_float16<Bits>>
#define EMU_PAIRWISE(name, sign)                                                                          \
  template <int Bits> EMU_PAIR name(EMU_PAIR a, EMU_PAIR b) { return {a.x sign b.x, a.y sign b.y}; }      \
  template <int Bits> EMU_PAIR operator sign(EMU_PAIR a, EMU_PAIR b) { return name(a, b); }               \
  template <int Bits> EMU_PAIR& operator sign##=(EMU_PAIR& a, EMU_PAIR b) { return a = name(a, b); }
EMU_PAIRWISE(__hadd2, +) EMU_PAIRWISE(__hsub2, -) EMU_PAIRWISE(__hmul2, *) EMU_PAIRWISE(__h2div, /)
template <int Bits> EMU_PAIR __hfma2(EMU_PAIR a, EMU_PAIR b, EMU_PAIR c) {
  return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};
}
template <int Bits> float __low2float(EMU_PAIR a) { return a.x; }
template <int Bits> float __high2float(EMU_PAIR a) { return a.y; }
template <int Bits> emu_float16<Bits> __low2half(EMU_PAIR a) { return a.x; }
template <int Bits> emu_float16<Bits> __high2half(EMU_PAIR a) { return a.y; }
template <int Bits> emu_vector2<float> __half22float2(EMU_PAIR a) { return {a.x, a.y}; }
#define __bfloat1622float2 __half22float2

inline half __double2half(double value) { return value; }
inline half __int2half_rn(int value) { return value; }
inline unsigned short __half_as_ushort(half value) { return value.bits; }
inline half __ushort_as_half(unsigned short bits) { half value; value.bits = bits; return value; }
inline half2 __halves2half2(half x, half y) { return {x, y}; }
inline half2 __half2half2(half value) { return {value, value}; }
inline half2 __float2half2_rn(float value) { return {value, value}; }
inline half2 __floats2half2_rn(float x, float y) { return {x, y}; }
inline half2 __float22half2_rn(emu_vector2<float> value) { return {value.x, value.y}; }
#endif
