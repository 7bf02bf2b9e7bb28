// What compiled kernels call for each access to memory: atomics, cp.async, and the calls that -fsanitize
// inserts, under the names that module.py has the linker give them. No sanitizer library is involved.
#pragma once
#include "kernel_calls.h"

namespace emu {

// Many reductions end with volatile accesses to shared memory and no barrier, and rely on the lanes of a warp
// running in step. So the emulator keeps the lanes in step at each volatile access.
inline void check_volatile(char* address, size_t size, Access access) {
  if (scheduler.on_own_stack(address)) return;
  converge(WarpOp::kVolatileAccess);
  checker.check(address, size, access);
}

inline void check_range(const void* address, size_t size, Access access) {
  if (size) checker.check((char*)address, size, access, 1);
}

EMU_EXPORT void stridewise_begin_atomic(char* address, size_t size, bool swaps) {
  EMU_NOTE_CALLER();
  checker.check(address, size, swaps ? Access::kCompareAndSwap : Access::kAtomic);
}

EMU_EXPORT void stridewise_start_copy(unsigned target, char* source, unsigned size, unsigned source_size) {
  EMU_NOTE_CALLER();
  async_copies.start(SharedAddress::pointer(target), source, size, source_size);
}
EMU_EXPORT void stridewise_commit_copies() { async_copies.commit_group(); }
EMU_EXPORT void stridewise_wait_for_copies(unsigned newest) { async_copies.wait_for_groups(newest); }
EMU_EXPORT void stridewise_fill_shared(unsigned target, unsigned size, uint32_t word) {
  EMU_NOTE_CALLER();
  char* address = SharedAddress::pointer(target);
  checker.check(address, size, Access::kWrite);
  for (size_t i = 0; i < size; i += sizeof word) memcpy(address + i, &word, sizeof word);
}

// g++ reports a struct of two doubles as one access of 16 bytes, so only a type's own check can ask for 16.
#define EMU_ACCESS_HOOKS(name, size, access)                           \
  EMU_EXPORT void __wrap___tsan_##name##size(char* address) {          \
    if (scheduler.on_own_stack(address)) return;                       \
    if (checker.check_plain_local<size>(address, access)) return;      \
    EMU_NOTE_CALLER();                                                 \
    checker.check(address, size, access, std::min(size, 8));           \
  }                                                                    \
  EMU_EXPORT void __wrap___tsan_volatile_##name##size(char* address) { \
    EMU_NOTE_CALLER();                                                 \
    check_volatile(address, size, access);                             \
  }
#define EMU_HOOKS(name, access)                                            \
  EMU_ACCESS_HOOKS(name, 1, access) EMU_ACCESS_HOOKS(name, 2, access)      \
  EMU_ACCESS_HOOKS(name, 4, access) EMU_ACCESS_HOOKS(name, 8, access)      \
  EMU_ACCESS_HOOKS(name, 16, access)                                       \
  EMU_EXPORT void __wrap___tsan_##name##_range(char* address, size_t size) { \
    EMU_NOTE_CALLER();                                                     \
    check_range(address, size, access);                                    \
  }
EMU_HOOKS(read, Access::kRead)
EMU_HOOKS(write, Access::kWrite)

EMU_EXPORT void* __wrap_memcpy(void* target, const void* source, size_t size) {
  EMU_NOTE_CALLER();
  check_range(source, size, Access::kRead), check_range(target, size, Access::kWrite);
  return memmove(target, source, size);
}

EMU_EXPORT void* __wrap_memset(void* target, int value, size_t size) {
  EMU_NOTE_CALLER();
  check_range(target, size, Access::kWrite);
  return memset(target, value, size);
}

struct AlignmentCheck {  // as g++ lays it out
  const char* file;
  uint32_t line, column;
  const void* type;
  uint8_t log2_alignment;
};

EMU_EXPORT void __wrap___ubsan_handle_type_mismatch_v1(void* check, void* address) {
  EMU_NOTE_CALLER();
  checker.stop_at_misaligned_vector(static_cast<char*>(address),
                                    size_t(1) << static_cast<AlignmentCheck*>(check)->log2_alignment);
}

}  // namespace emu
