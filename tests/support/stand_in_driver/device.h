// The stand-in's device: the emulator's threads and arrays, without the emulator's checks.
// As on a card, a race or a stray access goes unnoticed, unless its address is misaligned or not mapped.
#pragma once
#include "kernel_calls.h"

namespace emu {

constexpr const char *kIllegalAddress = "illegal address", *kMisalignedAddress = "misaligned address";

// Global memory. Allocations lie side by side, so an overrun lands in a neighbour.
class Heap {
 public:
  static constexpr size_t kSize = size_t(4) << 30, kGranule = 512;

  // Takes the first gap that is large enough. Returns nullptr if there is none.
  void* allocate(size_t size) {
    size = (size + kGranule - 1) / kGranule * kGranule;
    char* gap = start_;
    for (auto [taken, end] : allocations_) {
      if (size <= size_t(taken - gap)) break;
      gap = end;
    }
    if (size > size_t(start_ + kSize - gap)) return nullptr;
    allocations_[gap] = gap + size;
    return memset(gap, kPoison, size);
  }

  void release(void* address) { allocations_.erase(static_cast<char*>(address)); }
  bool contains(const char* address) const { return size_t(address - start_) < kSize; }

 private:
  char* start_ = static_cast<char*>(
      mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  std::map<char*, char*> allocations_;  // the end of each, by its start
};

inline Heap& heap = *new Heap;  // never destroyed, since tensors may be freed while the process exits

inline bool is_mapped(char* address) {
  if (heap.contains(address)) return true;
  if (Array* array = arrays.find(address)) return size_t(address - array->data) < array->mapped;
  return scheduler.library().contains(address) || checker.is_argument(address);
}

inline char* accessed(char* address, size_t size) {
  if (scheduler.on_own_stack(address)) return address;
  if (!is_mapped(address)) scheduler.stop({kIllegalAddress});
  if (uintptr_t(address) % size) scheduler.stop({kMisalignedAddress});
  return address;
}

// What follows takes the place of the emulator's memory_calls.h.

EMU_EXPORT void stridewise_begin_atomic(char* address, size_t size, bool) { accessed(address, size); }

// A copy lands at once, which is the earliest that PTX allows. The emulator lands it at the latest.
EMU_EXPORT void stridewise_start_copy(unsigned target, char* source, unsigned size, unsigned source_size) {
  void* shared = memset(accessed(SharedAddress::pointer(target), size), 0, size);
  if (source_size) memcpy(shared, accessed(source, size), source_size);
}
EMU_EXPORT void stridewise_commit_copies() {}
EMU_EXPORT void stridewise_wait_for_copies(unsigned) {}
EMU_EXPORT void stridewise_fill_shared(unsigned target, unsigned size, uint32_t word) {
  std::fill_n(reinterpret_cast<uint32_t*>(accessed(SharedAddress::pointer(target), size)), size / sizeof word, word);
}

#define STAND_IN_HOOKS(access, size)                                              \
  EMU_EXPORT void __wrap___tsan_##access##size(char* at) { accessed(at, size); }  \
  EMU_EXPORT void __wrap___tsan_volatile_##access##size(char* at) {               \
    EMU_NOTE_CALLER();                                                            \
    converge(WarpOp::kVolatileAccess);                                            \
    accessed(at, size);                                                           \
  }
#define STAND_IN_SIZE(size) STAND_IN_HOOKS(read, size) STAND_IN_HOOKS(write, size)
STAND_IN_SIZE(1) STAND_IN_SIZE(2) STAND_IN_SIZE(4) STAND_IN_SIZE(8) STAND_IN_SIZE(16)

EMU_EXPORT void __wrap___tsan_read_range(char* at, size_t) { accessed(at, 1); }
EMU_EXPORT void __wrap___tsan_write_range(char* at, size_t) { accessed(at, 1); }
EMU_EXPORT void __wrap___ubsan_handle_type_mismatch_v1(void*, void*) { scheduler.stop({kMisalignedAddress}); }

}  // namespace emu
