// CUDA's scalar math, on the host's libm.

#define EMU_UNARY(name) extern "C" float name##f(float) noexcept; extern "C" double name(double) noexcept;
#define EMU_BINARY(name) extern "C" float name##f(float, float) noexcept; extern "C" double name(double, double) noexcept;
#define EMU_MATH_FUNCTIONS \
  EMU_UNARY(fabs) EMU_UNARY(floor) EMU_UNARY(ceil) EMU_UNARY(trunc) EMU_UNARY(round) EMU_UNARY(rint) \
  EMU_UNARY(nearbyint) EMU_UNARY(sqrt) EMU_UNARY(exp) EMU_UNARY(exp2) EMU_UNARY(exp10) EMU_UNARY(erf) \
  EMU_UNARY(log) EMU_UNARY(log2) EMU_UNARY(log10) EMU_UNARY(log1p) EMU_UNARY(sin) EMU_UNARY(cos) \
  EMU_UNARY(tan) EMU_UNARY(atan) EMU_UNARY(sinh) EMU_UNARY(cosh) EMU_UNARY(tanh) EMU_UNARY(expm1) \
  EMU_BINARY(pow) EMU_BINARY(fmod) EMU_BINARY(fmin) EMU_BINARY(fmax) EMU_BINARY(copysign) EMU_BINARY(atan2)
EMU_MATH_FUNCTIONS

#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll

inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }

#define EMU_INTEGER_MIN_MAX(T)                   \
  inline T min(T a, T b) { return a < b ? a : b; } \
  inline T max(T a, T b) { return a > b ? a : b; }
EMU_INTEGER_MIN_MAX(int)
EMU_INTEGER_MIN_MAX(unsigned)
EMU_INTEGER_MIN_MAX(long)
EMU_INTEGER_MIN_MAX(unsigned long)
EMU_INTEGER_MIN_MAX(long long)
EMU_INTEGER_MIN_MAX(unsigned long long)

// As in PTX: a NaN operand is ignored, and -0.0 is less than +0.0.
#define EMU_FLOAT_MIN_MAX(T)                                                                   \
  inline T min(T a, T b) { return b != b || a < b || (a == b && __builtin_signbit(a)) ? a : b; } \
  inline T max(T a, T b) { return b != b || a > b || (a == b && __builtin_signbit(b)) ? a : b; }
EMU_FLOAT_MIN_MAX(float)
EMU_FLOAT_MIN_MAX(double)
