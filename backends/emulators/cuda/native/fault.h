// What went wrong in a launch. Plain data, because faults are made in signal handlers and on
// stacks that are then abandoned.
#pragma once
#include <cstdarg>
#include <cstdio>

namespace emu {

struct Fault {
  const char* kind = nullptr;
  char detail[512] = "";
  // Places in the module's code, as library.h numbers them. other_site is that of a race's other access.
  unsigned site = 0, other_site = 0;

  explicit operator bool() const { return kind != nullptr; }
};

__attribute__((format(printf, 2, 3))) inline Fault make_fault(const char* kind, const char* format, ...) {
  Fault fault{kind};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(fault.detail, sizeof fault.detail, format, arguments);
  va_end(arguments);
  return fault;
}

// The kind of the faults that are the emulator's own limits, not the kernel's errors.
constexpr const char* kUnsupported = "unsupported";

}  // namespace emu
