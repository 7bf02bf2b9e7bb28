// What a host needs to launch kernels. emulator.cc defines the functions.
#pragma once
#include <array>

#include "device_memory.h"
#include "fault.h"

#define EMU_EXPORT extern "C" __attribute__((visibility("default")))

namespace emu {

// The limits of compute capability 8.0.
constexpr int kWarpSize = 32, kMaxThreads = 1024;
constexpr long kMaxGrid[3] = {2147483647, 65535, 65535}, kMaxBlock[3] = {1024, 1024, 64};
// A block gets more shared memory than the default only if the host opts in, and only as dynamic memory.
constexpr size_t kDefaultShared = 48 << 10, kMaxShared = 163 << 10;

struct LaunchSizes {
  std::array<long, 3> grid{1, 1, 1}, block{1, 1, 1};
  size_t dynamic_shared = 0;
};

// cuda_entry.h has the compiler fill in these two for each kernel, and runtime.py reads them too.
struct Parameter {
  const char* dtype;  // NumPy's name for the number or for what the pointer points at, or "" if it has none
  size_t size;
  bool is_pointer;
};

struct Kernel {
  void (*entry)(void* const* values);  // takes the address of each argument
  const Parameter* parameters;
  size_t parameter_count;
  const char* parameter_names;  // separated by spaces
};

class Library;

// Runs a kernel of the library. Only a launch that leaves `fault` empty changes the memory.
EMU_EXPORT void stridewise_launch(Library* library, const Kernel* kernel, const LaunchSizes* sizes,
                                  void* const* values, DeviceMemory* memory, Fault* fault);

}  // namespace emu
