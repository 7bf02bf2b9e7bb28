// What compiled kernels call for each access to memory: atomics, cp.async, and the calls that -fsanitize
// inserts, under the names that kernels.py has the linker give them. No sanitizer library is involved.
#pragma once
#include "kernel_calls.h"

namespace emu {

// TVM ends a shared-memory reduction with volatile accesses and no barrier, and relies on the lanes
// of a warp running in step. So the emulator keeps the lanes in step at each volatile access.
inline void check_volatile(char* address, size_t size, Access access, const void* site) {
  converge(WarpOp::kVolatileAccess, site);
  checker.check(address, size, access);
}

EMU_EXPORT void stridewise_begin_atomic(char* address, size_t size) { checker.check(address, size, Access::kAtomic); }

EMU_EXPORT void stridewise_start_copy(unsigned target, char* source, unsigned size, unsigned source_size) {
  async_copies.start(SharedAddress::pointer(target), source, size, source_size);
}
EMU_EXPORT void stridewise_commit_copies() { async_copies.commit_group(); }
EMU_EXPORT void stridewise_wait_for_copies(unsigned newest) { async_copies.wait_for_groups(newest); }
EMU_EXPORT void stridewise_fill_shared(unsigned target, unsigned size, uint32_t word) {
  char* address = SharedAddress::pointer(target);
  checker.check(address, size, Access::kWrite);
  for (size_t i = 0; i < size; i += sizeof word) memcpy(address + i, &word, sizeof word);
}

#define EMU_ACCESS_HOOKS(size)                                                                            \
  EMU_EXPORT void __wrap___tsan_read##size(void* at) { checker.check((char*)at, size, Access::kRead); }   \
  EMU_EXPORT void __wrap___tsan_write##size(void* at) { checker.check((char*)at, size, Access::kWrite); } \
  EMU_EXPORT void __wrap___tsan_volatile_read##size(void* at) {                                           \
    check_volatile((char*)at, size, Access::kRead, __builtin_return_address(0));                          \
  }                                                                                                       \
  EMU_EXPORT void __wrap___tsan_volatile_write##size(void* at) {                                          \
    check_volatile((char*)at, size, Access::kWrite, __builtin_return_address(0));                         \
  }
EMU_ACCESS_HOOKS(1)
EMU_ACCESS_HOOKS(2)
EMU_ACCESS_HOOKS(4)
EMU_ACCESS_HOOKS(8)
EMU_ACCESS_HOOKS(16)

struct AlignmentCheck {  // as g++ lays it out
  const char* file;
  uint32_t line, column;
  const void* type;
  uint8_t log2_alignment;
};

EMU_EXPORT void __wrap___ubsan_handle_type_mismatch_v1(void* check, void* address) {
  checker.stop_at_misaligned_vector(static_cast<char*>(address),
                                    size_t(1) << static_cast<AlignmentCheck*>(check)->log2_alignment);
}

}  // namespace emu
