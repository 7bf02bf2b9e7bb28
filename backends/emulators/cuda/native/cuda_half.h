// half and nv_bfloat16. Arithmetic goes through float, which has more than twice the precision of
// either, so that rounding twice gives the correctly rounded result.

extern "C" {
unsigned short stridewise_round_real(double value, int fraction_bits);
unsigned short stridewise_round_integer(unsigned long magnitude, bool negative, int fraction_bits);
float stridewise_widen(unsigned short bits, int fraction_bits);
}

template <int FractionBits> struct emu_float16 {
  using Self = emu_float16;
  unsigned short bits;

  emu_float16() = default;
  // Not instrumented, for speed: what it constructs is always a temporary or a variable.
  __attribute__((no_sanitize("thread"))) emu_float16(float value) : bits(stridewise_round_real(value, FractionBits)) {}
  emu_float16(double value) : bits(stridewise_round_real(value, FractionBits)) {}
  template <class Integer, class = decltype(Integer() % 1), bool = (Integer() == 0)>
  emu_float16(Integer value)
      : bits(stridewise_round_integer(value < 0 ? 0ul - value : value, value < 0, FractionBits)) {}
  template <int Other> explicit emu_float16(const emu_float16<Other>& other) : Self(float(other)) {}
  operator float() const { return stridewise_widen(bits, FractionBits); }

  // Spelled out so that every copy is instrumented.
  emu_float16(const Self& other) : bits(other.bits) {}
  Self& operator=(const Self& other) { bits = other.bits; return *this; }
  emu_float16(const volatile Self& other) : bits(other.bits) {}
  template <class... None> void operator=(const Self& other) volatile { bits = other.bits; }

  friend Self operator+(const Self& a, const Self& b) { return float(a) + float(b); }
  friend Self operator-(const Self& a, const Self& b) { return float(a) - float(b); }
  friend Self operator*(const Self& a, const Self& b) { return float(a) * float(b); }
  friend Self operator/(const Self& a, const Self& b) { return float(a) / float(b); }
  friend Self operator-(const Self& a) { return -float(a); }
  friend Self& operator+=(Self& a, const Self& b) { return a = a + b; }
  friend Self& operator-=(Self& a, const Self& b) { return a = a - b; }
  friend Self& operator*=(Self& a, const Self& b) { return a = a * b; }
  friend Self& operator/=(Self& a, const Self& b) { return a = a / b; }
  friend Self __hadd(const Self& a, const Self& b) { return a + b; }
  friend Self __hsub(const Self& a, const Self& b) { return a - b; }
  friend Self __hmul(const Self& a, const Self& b) { return a * b; }
  friend Self __hdiv(const Self& a, const Self& b) { return a / b; }
  friend Self __hneg(const Self& a) { return -a; }
  friend Self __hfma(const Self& a, const Self& b, const Self& c) { return double(a) * double(b) + double(c); }
  friend Self __hmax(const Self& a, const Self& b) { return max(float(a), float(b)); }
  friend Self __hmin(const Self& a, const Self& b) { return min(float(a), float(b)); }
  friend bool __hisnan(const Self& a) { return a != a; }
  friend bool __heq(const Self& a, const Self& b) { return float(a) == float(b); }
  friend bool __hge(const Self& a, const Self& b) { return float(a) >= float(b); }
  friend bool __hle(const Self& a, const Self& b) { return float(a) <= float(b); }
  friend bool __hgt(const Self& a, const Self& b) { return float(a) > float(b); }
  friend bool __hlt(const Self& a, const Self& b) { return float(a) < float(b); }
  friend Self __habs(Self a) { a.bits &= 0x7fff; return a; }

#define EMU_VIA_FLOAT(name) friend Self h##name(const Self& a) { return name##f(a); }
  EMU_VIA_FLOAT(floor) EMU_VIA_FLOAT(ceil) EMU_VIA_FLOAT(trunc) EMU_VIA_FLOAT(rint) EMU_VIA_FLOAT(sqrt)
  EMU_VIA_FLOAT(exp) EMU_VIA_FLOAT(exp2) EMU_VIA_FLOAT(exp10) EMU_VIA_FLOAT(log) EMU_VIA_FLOAT(log2)
  EMU_VIA_FLOAT(log10) EMU_VIA_FLOAT(sin) EMU_VIA_FLOAT(cos) EMU_VIA_FLOAT(tanh)
};

using __half = emu_float16<10>;
using half = __half;
using __half2 = emu_vector2<half>;
using half2 = __half2;
using __nv_bfloat16 = emu_float16<7>;
using nv_bfloat16 = __nv_bfloat16;
using __nv_bfloat162 = emu_vector2<nv_bfloat16>;
using nv_bfloat162 = __nv_bfloat162;

template <> constexpr const char* emu_dtype<half> = "float16";
template <> constexpr const char* emu_dtype<nv_bfloat16> = "bfloat16";

inline half __float2half(float value) { return value; }
inline half __float2half_rn(float value) { return value; }
inline float __half2float(half value) { return value; }
inline half2 make_half2(half x, half y) { return {x, y}; }
inline nv_bfloat16 __float2bfloat16(float value) { return value; }
inline nv_bfloat16 __float2bfloat16_rn(float value) { return value; }
inline float __bfloat162float(nv_bfloat16 value) { return value; }
