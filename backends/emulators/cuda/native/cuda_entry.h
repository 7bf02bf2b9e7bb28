// Has the compiler describe a kernel's parameters, and write the function that calls it.
// The two structs are Parameter and Kernel of interface.h.

#define EMU_VISIBLE __attribute__((externally_visible, visibility("default")))

struct emu_parameter { const char* dtype; size_t size; bool is_pointer; };
struct emu_kernel {
  void (*entry)(void* const*);
  const emu_parameter* parameters;
  size_t parameter_count;
  const char* parameter_names;
};

template <class T> constexpr bool emu_is_pointer = false;
template <class T> constexpr bool emu_is_pointer<T*> = true;

template <class T> constexpr const char* emu_dtype = __is_enum(T) ? "int32" : "";
template <class T> constexpr const char* emu_dtype<T*> = emu_dtype<T>;
template <class T> constexpr const char* emu_dtype<const T> = emu_dtype<T>;
template <class T, size_t N> constexpr const char* emu_dtype<T (*)[N]> = emu_dtype<T*>;
template <class T> constexpr const char* emu_dtype<volatile T> = emu_dtype<T>;
template <class T> constexpr const char* emu_dtype<const volatile T> = emu_dtype<T>;
#define EMU_DTYPE(T, name) template <> constexpr const char* emu_dtype<T> = #name;
EMU_DTYPE(bool, bool) EMU_DTYPE(float, float32) EMU_DTYPE(double, float64)
EMU_DTYPE(signed char, int8) EMU_DTYPE(unsigned char, uint8) EMU_DTYPE(short, int16) EMU_DTYPE(unsigned short, uint16)
EMU_DTYPE(int, int32) EMU_DTYPE(unsigned, uint32) EMU_DTYPE(long, int64) EMU_DTYPE(unsigned long, uint64)
EMU_DTYPE(long long, int64) EMU_DTYPE(unsigned long long, uint64)

template <class Function, class Positions = void> struct emu_signature;
template <size_t... I> struct emu_positions;

template <class... P>
struct emu_signature<void (*)(P...)> : emu_signature<void (*)(P...), emu_positions<__integer_pack(sizeof...(P))...>> {};

template <class... P, size_t... I> struct emu_signature<void (*)(P...), emu_positions<I...>> {
  static constexpr emu_parameter parameters[] = {{emu_dtype<P>, sizeof(P), emu_is_pointer<P>}..., {}};
  static constexpr size_t count = sizeof...(P);

  template <auto kernel> __attribute__((no_sanitize("thread", "alignment"))) static void call(void* const* values) {
    kernel(*static_cast<P*>(values[I])...);
  }
};

template <class... P> auto emu_signature_of(void (*)(P...)) -> emu_signature<void (*)(P...)>;

template <auto kernel> constexpr emu_kernel emu_describe(const char* parameter_names) {
  using Signature = decltype(emu_signature_of(kernel));
  return {Signature::template call<kernel>, Signature::parameters, Signature::count, parameter_names};
}
