// Conversions for 16-bit floats: half has 10 fraction bits, bfloat16 has 7.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>

namespace emu {

inline int exponent_bias(int fraction_bits) { return (1 << (14 - fraction_bits)) - 1; }
inline int infinity_bits(int fraction_bits) { return 0x7fff >> fraction_bits << fraction_bits; }

// These two stand in for ldexp and ilogb, which would take most of a half kernel's time.
inline double power_of_two(int exponent) { return __builtin_bit_cast(double, uint64_t(exponent + 1023) << 52); }
inline int exponent_of(double value) { return int(__builtin_bit_cast(uint64_t, value) >> 52 & 0x7ff) - 1023; }

// Rounds to nearest, ties to even.
inline uint16_t round_real(double value, int fraction_bits) {
  if (!__builtin_bit_cast(uint64_t, value)) return 0;  // most values in a reduction over many threads
  if (std::isnan(value)) return 0x7fff;  // the one NaN that CUDA's conversions produce
  int sign = std::signbit(value) ? 0x8000 : 0, infinity = infinity_bits(fraction_bits);
  if (std::isinf(value)) return sign | infinity;
  int lowest = 1 - exponent_bias(fraction_bits);
  int exponent = std::max(exponent_of(value), lowest);
  int significand = std::rint(std::fabs(value) * power_of_two(fraction_bits - exponent));
  // The significand's leading bit, and a carry out of it, add to the exponent field.
  return sign | std::min(((exponent - lowest) << fraction_bits) + significand, infinity);
}

inline uint16_t round_integer(uint64_t magnitude, bool negative, int fraction_bits) {
  // Bits that a double would round away are folded into one, so that only one rounding happens.
  if (magnitude >> 53 && magnitude & 0x7ff) magnitude = (magnitude & ~0x7ffull) | 0x800;
  return round_real(negative ? -double(magnitude) : double(magnitude), fraction_bits);
}

inline float widen(uint16_t bits, int fraction_bits) {
  if (!bits) return 0;
  int magnitude = bits & 0x7fff, infinity = infinity_bits(fraction_bits);
  if (magnitude > infinity) return NAN;
  int field = std::max(magnitude >> fraction_bits, 1);
  float significand = magnitude - ((field - 1) << fraction_bits);
  int exponent = field - exponent_bias(fraction_bits) - fraction_bits;
  float value = magnitude == infinity ? INFINITY : significand * power_of_two(exponent);
  return bits & 0x8000 ? -value : value;
}

}  // namespace emu
