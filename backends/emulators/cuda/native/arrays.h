// The memory that a running kernel sees. Each global, shared and local array lies alone in a huge
// slot of address space, so an address names its array even when it is far out of bounds.
#pragma once
#include <sys/mman.h>

#include <cstdint>
#include <cstring>
#include <vector>

#include "races.h"

namespace emu {

enum class Space { kUnused, kGlobal, kShared, kLocal, kConstant };

// A byte that an unfinished asynchronous copy will change.
struct Incoming {
  Stamp copy;  // its time is 0 if there is none
  uint8_t value = 0;
};

struct Array {
  Space space = Space::kUnused;
  const char* name;
  char* data;
  size_t size;
  size_t fiber_stride;           // a local array has one copy for each fiber; 0 for the others
  uint32_t block_start;          // which block a shared array belongs to at present
  std::vector<uint8_t> written;  // one flag a byte
  AccessHistory history;
  std::vector<Incoming> incoming;  // one for each byte, once a copy to this array has started
  size_t mapped = 0;

  const char* space_name() const {
    static const char* const names[] = {"", "global", "shared", "local", "constant"};
    return names[int(space)];
  }

  void poison(size_t start, uint8_t value) {
    memset(data + start, value, size);
    std::fill_n(written.begin() + start, size, 0);
  }
};

class ArraySlots {
 public:
  static constexpr int kCount = 1024;

  // Takes smaller slots where address space is limited.
  bool reserve() {
    for (slot_bits_ = 30; slot_bits_ >= 20; --slot_bits_) {
      void* start = mmap(nullptr, size_t(kCount) << slot_bits_, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
      if (start == MAP_FAILED) continue;
      // The slots are staggered, or an index that is off by a power of two could hit the next array.
      start_ = static_cast<char*>(start);
      for (int i = 0; i < kCount; ++i)
        arrays_[i].data = start_ + i * slot_size() + slot_size() / 4 + i % 16 * std::max(slot_size() / 128, kPage);
      return true;
    }
    return false;
  }

  int first_free() const { return used_; }
  Array& operator[](int slot) { return arrays_[slot]; }
  int slot_of(const Array& array) const { return &array - arrays_; }

  Array* find(const char* address) {
    size_t slot = size_t(address - start_) >> slot_bits_;
    return slot < kCount && arrays_[slot].space != Space::kUnused ? arrays_ + slot : nullptr;
  }

  // Returns nullptr if the array does not fit.
  Array* open(int slot, Space space, const char* name, size_t size) {
    if (slot >= kCount) return nullptr;
    Array& array = arrays_[slot];
    array.space = space, array.name = name, array.size = size, array.block_start = 0;
    array.fiber_stride = space == Space::kLocal ? (size + 63) / 64 * 64 : 0;
    array.history.reset(size);
    array.incoming.clear();
    used_ = std::max(used_, slot + 1);
    return extend(array, size) ? &array : nullptr;
  }

  bool extend(Array& array, size_t size) {
    if (size > array.mapped) {
      size_t mapped = (size + kPage - 1) / kPage * kPage;
      char* slot_end = start_ + (slot_of(array) + 1) * slot_size();
      if (array.data + mapped > slot_end || mprotect(array.data, mapped, PROT_READ | PROT_WRITE)) return false;
      array.mapped = mapped;
    }
    if (size > array.written.size()) array.written.resize(size);
    return true;
  }

  // Small arrays keep their pages for the next launch; large ones give them back.
  void close_all() {
    for (; used_ > 0; --used_) {
      Array& array = arrays_[used_ - 1];
      array.space = Space::kUnused;
      if (array.mapped <= kPage) continue;
      madvise(array.data, array.mapped, MADV_DONTNEED);
      mprotect(array.data, array.mapped, PROT_NONE);
      array.mapped = 0, array.written = std::vector<uint8_t>();
      array.history.release();
    }
  }

 private:
  static constexpr size_t kPage = 1 << 16;  // the largest that Linux uses on x86-64 and aarch64

  size_t slot_size() const { return size_t(1) << slot_bits_; }

  Array arrays_[kCount];
  char* start_;
  int slot_bits_, used_ = 0;
};

inline ArraySlots arrays;

}  // namespace emu
