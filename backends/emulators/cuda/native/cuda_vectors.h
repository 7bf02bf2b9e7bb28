// CUDA's vector types. They copy member by member because g++ does not instrument a whole struct
// that is passed to, or returned from, a function.

template <class T> struct alignas(2 * sizeof(T)) emu_vector2 {
  T x, y;
  emu_vector2() = default;
  constexpr emu_vector2(T x, T y = T()) : x(x), y(y) {}
  constexpr emu_vector2(const emu_vector2& v) : x(v.x), y(v.y) {}
  emu_vector2& operator=(const emu_vector2& v) { x = v.x, y = v.y; return *this; }
};

template <class T> struct emu_vector3 {
  T x, y, z;
  emu_vector3() = default;
  constexpr emu_vector3(T x, T y = T(), T z = T()) : x(x), y(y), z(z) {}
  constexpr emu_vector3(const emu_vector3& v) : x(v.x), y(v.y), z(v.z) {}
  emu_vector3(const emu_dim3& v) : x(v.x), y(v.y), z(v.z) {}
  emu_vector3& operator=(const emu_vector3& v) { x = v.x, y = v.y, z = v.z; return *this; }
};

template <class T> struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) emu_vector4 {
  T x, y, z, w;
  emu_vector4() = default;
  constexpr emu_vector4(T x, T y = T(), T z = T(), T w = T()) : x(x), y(y), z(z), w(w) {}
  constexpr emu_vector4(const emu_vector4& v) : x(v.x), y(v.y), z(v.z), w(v.w) {}
  emu_vector4& operator=(const emu_vector4& v) { x = v.x, y = v.y, z = v.z, w = v.w; return *this; }
};

template <class T> constexpr const char* emu_dtype<emu_vector2<T>> = emu_dtype<T>;
template <class T> constexpr const char* emu_dtype<emu_vector3<T>> = emu_dtype<T>;
template <class T> constexpr const char* emu_dtype<emu_vector4<T>> = emu_dtype<T>;

// The same lanes as plain structs, for variables whose accesses need no check.
template <class V> struct emu_plain2 { decltype(V::x) x, y; operator V() const { return {x, y}; } };
template <class V> struct emu_plain4 { decltype(V::x) x, y, z, w; operator V() const { return {x, y, z, w}; } };
template <class T> emu_plain2<emu_vector2<T>> emu_plain(const emu_vector2<T>& v) { return {v.x, v.y}; }
template <class T> emu_plain4<emu_vector4<T>> emu_plain(const emu_vector4<T>& v) { return {v.x, v.y, v.z, v.w}; }
#define EMU_BRACES(...) {__VA_ARGS__}

// Declares one type, such as float4, and its make_ function. Only those that a module names are declared.
#define EMU_VECTOR(name, T, lanes)      \
  using name = emu_vector##lanes<T>;    \
  template <class... Lanes> name make_##name(Lanes... values) { return name((T)values...); }
