// cp.async: copies from global to shared memory that a thread starts, gathers in groups and waits for.
// Here a copy completes ("lands") only at the wait, which is the latest that PTX allows. A GPU may
// complete it at any earlier moment, so an access to its target before the wait is a data race, and so is a
// write to its source.
#pragma once
#include <deque>
#include <utility>

#include "access_checks.h"

namespace emu {

// PTX names shared memory by 32-bit addresses. Here the high bits are the array's slot, and the low
// ones an offset with room on both sides, so that an address out of bounds still names its array.
class SharedAddress {
 public:
  static uint32_t of(const char* pointer) {
    Array* array = arrays.find(pointer);
    if (!array || array->space != Space::kShared)
      scheduler.stop(make_fault("out-of-bounds write", "%s takes a pointer for shared memory, but it is not",
                                scheduler.name(scheduler.now()).text));
    long offset = std::clamp<long>(pointer - array->data, -kMiddle, kMiddle - 16);
    return uint32_t(arrays.slot_of(*array)) << kOffsetBits | uint32_t(kMiddle + offset);
  }

  static char* pointer(uint32_t address) {
    return arrays[address >> kOffsetBits].data + (address % (1 << kOffsetBits)) - kMiddle;
  }

 private:
  static constexpr int kOffsetBits = 22;
  static constexpr long kMiddle = 1 << (kOffsetBits - 1);
};

class AsyncCopies {
 public:
  // Reads `source_size` bytes now. The rest of the `size` bytes will be zeros.
  void start(char* target, char* source, size_t size, size_t source_size) {
    if (source_size > size)
      scheduler.stop(make_fault("out-of-bounds write", "%s copies %zu bytes into %zu",
                                scheduler.name(scheduler.now()).text, source_size, size));
    Copy copy{target, source, size, source_size, scheduler.thread().site, {}};
    if (source_size == size) {
      checker.check(source, size, Access::kRead);
    } else if (source_size > 0) {
      if (uintptr_t(source) % size) checker.stop_at_misaligned_vector(source, size);
      for (size_t i = 0; i < source_size; ++i) checker.check(source + i, 1, Access::kRead);
    }
    memcpy(copy.bytes, source, source_size);
    checker.expect_copy(target, size, copy.bytes);
    queue().uncommitted.push_back(copy);
  }

  // Closes the present group of copies. An empty group counts like any other.
  void commit_group() { queue().groups.push_back(std::exchange(queue().uncommitted, {})); }

  // Completes all groups but the `newest` ones. Copies that are not yet in a group stay pending.
  void wait_for_groups(size_t newest) {
    for (auto& groups = queue().groups; groups.size() > newest; groups.pop_front())
      for (const Copy& copy : groups.front()) land(copy);
  }

 private:
  struct Copy {
    char *target, *source;
    size_t size, source_size;
    Site site;
    uint8_t bytes[16];
  };

  static void land(const Copy& copy) {
    scheduler.thread().site = copy.site;  // a fault shows the copy, not the wait
    if (copy.source_size) checker.require_unchanged(copy.source, copy.source_size, copy.bytes);
    checker.land_copy(copy.target, copy.size, copy.bytes);
  }

  struct Queue {
    uint64_t block = 0;  // the block that it belongs to, by Scheduler::blocks_run
    std::vector<Copy> uncommitted;
    std::deque<std::vector<Copy>> groups;
  };

  Queue& queue() {
    Queue& own = queues_[scheduler.now().thread];
    if (own.block != scheduler.blocks_run()) {
      own.block = scheduler.blocks_run();
      own.uncommitted.clear(), own.groups.clear();
    }
    return own;
  }

  Queue queues_[kMaxThreads];
};

inline AsyncCopies async_copies;

}  // namespace emu
