// Global memory between launches. The addresses that the host sees are mapped without access rights, so
// host code that follows one is caught; the contents are kept elsewhere.
#pragma once
#include <sys/mman.h>

#include <cstdint>
#include <map>
#include <new>
#include <vector>

namespace emu {

// A NaN in every floating-point type.
constexpr uint8_t kPoison = 0xff;

struct Contents {
  std::vector<uint8_t> bytes;
  std::vector<uint8_t> written;  // one flag a byte

  void reset(size_t size) {
    bytes.assign(size, kPoison);
    written.assign(size, 0);
  }
};

struct Allocation {
  char* address;
  Contents contents;
  size_t used;              // less than the whole while a smaller tensor occupies it
  bool subdivided = false;  // holds several tensors at once

  size_t size() const { return contents.bytes.size(); }
  // One more byte is mapped, so that an empty allocation has an address of its own.
  size_t mapped_size() const { return size() + 1; }
};

class DeviceMemory {
 public:
  void* allocate(size_t size) {
    Allocation allocation{nullptr, {}, size};
    allocation.contents.reset(size);
    void* address = mmap(nullptr, allocation.mapped_size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED) throw std::bad_alloc();
    allocation.address = static_cast<char*>(address);
    allocations_.emplace(allocation.address, std::move(allocation));
    return address;
  }

  // Adds an allocation that holds a copy of `data`, at an address that the host never follows.
  void upload(char* address, const char* data, size_t size) {
    allocations_[address] = {address, {{data, data + size}, std::vector<uint8_t>(size, 1)}, size};
  }

  void release(void* address) {
    if (Allocation* allocation = find(address)) {
      munmap(allocation->address, allocation->mapped_size());
      allocations_.erase(static_cast<char*>(address));
    }
  }

  Allocation* find(const void* pointer) {
    auto address = static_cast<const char*>(pointer);
    auto after = allocations_.upper_bound(address);
    if (after == allocations_.begin()) return nullptr;
    Allocation& allocation = std::prev(after)->second;
    return size_t(address - allocation.address) < allocation.mapped_size() ? &allocation : nullptr;
  }

  // A host may reuse a dead tensor's storage for the next, which may be smaller. Bounds follow the
  // tensor, and what the dead one left behind counts as uninitialised.
  void place_tensor(const void* address, size_t size) {
    Allocation* allocation = find(address);
    if (!allocation) return;
    allocation->subdivided |= address != allocation->address;
    allocation->used = allocation->subdivided ? allocation->size() : size;
    if (!allocation->subdivided) allocation->contents.reset(allocation->size());
  }

  // Lets host code that touched an allocation run on to its end, on scratch pages.
  bool expose(Allocation& allocation) {
    any_exposed_ = true;
    return mprotect(allocation.address, allocation.mapped_size(), PROT_READ | PROT_WRITE) == 0;
  }

  void hide_exposed() {
    if (!any_exposed_) return;
    for (auto& [address, allocation] : allocations_) mprotect(allocation.address, allocation.mapped_size(), PROT_NONE);
    any_exposed_ = false;
  }

 private:
  std::map<const char*, Allocation> allocations_;
  bool any_exposed_ = false;
};

}  // namespace emu
