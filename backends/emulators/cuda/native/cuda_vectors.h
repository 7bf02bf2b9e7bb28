// CUDA's vector types. They copy member by member because g++ does not instrument a whole struct
// that is passed to, or returned from, a function.

template <class T> struct alignas(2 * sizeof(T)) emu_vector2 {
  T x, y;
  emu_vector2() = default;
  emu_vector2(T x, T y) : x(x), y(y) {}
  emu_vector2(const emu_vector2& v) : x(v.x), y(v.y) {}
  emu_vector2& operator=(const emu_vector2& v) { x = v.x, y = v.y; return *this; }
};

template <class T> struct emu_vector3 {
  T x, y, z;
  emu_vector3() = default;
  emu_vector3(T x, T y, T z) : x(x), y(y), z(z) {}
  emu_vector3(const emu_vector3& v) : x(v.x), y(v.y), z(v.z) {}
  emu_vector3& operator=(const emu_vector3& v) { x = v.x, y = v.y, z = v.z; return *this; }
};

template <class T> struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) emu_vector4 {
  T x, y, z, w;
  emu_vector4() = default;
  emu_vector4(T x, T y, T z, T w) : x(x), y(y), z(z), w(w) {}
  emu_vector4(const emu_vector4& v) : x(v.x), y(v.y), z(v.z), w(v.w) {}
  emu_vector4& operator=(const emu_vector4& v) { x = v.x, y = v.y, z = v.z, w = v.w; return *this; }
};

// Declares one type, such as float4, and its make_ function. Only those that a module names are declared.
#define EMU_VECTOR(name, T, lanes)      \
  using name = emu_vector##lanes<T>;    \
  template <class... Lanes> name make_##name(Lanes... values) { return name((T)values...); }
