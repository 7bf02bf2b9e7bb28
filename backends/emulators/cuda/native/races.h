// Finds accesses to one location by two threads, with no synchronisation between them, whose order
// matters. Storing the value that is already there is no race.
#pragma once
#include <vector>

#include "scheduler.h"

namespace emu {

struct Conflict {
  Stamp access;
  const char* verb = nullptr;

  explicit operator bool() const { return verb != nullptr; }
};

// The accesses of one kind to one location: as many as it takes to find one that is not ordered before
// a later access, if there is any.
class Accesses {
 public:
  void add(Stamp access) {
    if (!scheduler.in_this_turn(latest_)) {
      // One from an earlier block is kept for good, since no barrier can ever order it.
      if (other_.time == 0 || other_.time >= scheduler.block_start()) other_ = latest_;
      lanes_ = 0;
    } else if (latest_.thread != access.thread && scheduler.happened_before(other_)) {
      remember_lane(latest_);
    }
    latest_ = access;
  }

  // Returns an access that is not ordered before the running thread, or one whose time is 0.
  Stamp unordered() const {
    if (!scheduler.happened_before(latest_)) return latest_;
    if (!scheduler.happened_before(other_)) return other_;
    if (!scheduler.in_this_turn(latest_)) return {};
    for (uint32_t index = lanes_; index; index = pool_[index].next) {
      Stamp access = pool_[index].access;
      for (uint32_t rest = pool_[index].mask; rest; rest &= rest - 1) {
        access.thread = access.thread / kWarpSize * kWarpSize + __builtin_ctz(rest);
        if (!scheduler.happened_before(access)) return access;
      }
    }
    return {};
  }

 private:
  // Lanes that made the same access at the same time. __syncwarp can order some lanes of a warp and not
  // others, so each counts until the warp's turn ends. After that, any one stands for them all.
  struct Lanes {
    Stamp access;
    uint32_t mask, next;
  };

  void remember_lane(Stamp access) {
    if (pool_turn_ != scheduler.turns()) pool_turn_ = scheduler.turns(), pool_.resize(1);
    Stamp first = pool_[lanes_].access;
    if (first.time != access.time || first.site != access.site) {
      scheduler.allocate([&] { pool_.push_back({access, 0, lanes_}); });
      lanes_ = pool_.size() - 1;
    }
    Lanes& newest = pool_[lanes_];
    newest.mask |= 1u << access.thread % kWarpSize;
    // A lane's later access stands for its earlier one, which keeps the list short in a loop.
    if (newest.next && !(pool_[newest.next].mask & ~newest.mask)) newest.next = pool_[newest.next].next;
  }

  static inline std::vector<Lanes> pool_;  // of the present turn; index 0 ends a list
  static inline uint64_t pool_turn_;
  Stamp latest_, other_;  // other_ is the latest of an earlier turn
  uint32_t lanes_ = 0;
};

class AccessHistory {
 public:
  void reset(size_t array_size) {
    array_size_ = array_size, shift_ = 4;
    cells_.clear();
  }

  void release() { cells_ = std::vector<Cell>(); }

  // Returns the write that gave these bytes their values, or the latest of several.
  Stamp last_change(size_t offset, size_t size) {
    Stamp last;
    for (auto [cell, end] = cells(offset, size); cell != end; ++cell)
      if (cell->change.time > last.time) last = cell->change;
    return last;
  }

  Conflict read(size_t offset, size_t size) {
    auto [cell, end] = cells(offset, size);
    for (; cell != end; ++cell) {
      if (!scheduler.happened_before(cell->change)) return {cell->change, "writes"};
      // Atomics do not race with each other, so the thread's own may have hidden those of others.
      if (Stamp other = cell->change.atomic ? cell->atomics.unordered() : Stamp(); other.time) return {other, "writes"};
      cell->reads.add(scheduler.now());
    }
    return {};
  }

  // Returns the access that a change of these bytes by the running thread would race with. It records nothing.
  Conflict would_change(size_t offset, size_t size) {
    auto [cell, end] = cells(offset, size);
    for (; cell != end; ++cell)
      if (Conflict conflict = cell->against_change(false)) return conflict;
    return {};
  }

  // A compare-and-swap (`swaps`) races with no read: its loop starts with a plain one, and mends a stale value.
  Conflict write(size_t offset, size_t size, bool changes_value, Stamp store, bool swaps) {
    auto [cell, end] = cells(offset, size);
    for (; cell != end; ++cell) {
      if (changes_value) {
        if (Conflict conflict = cell->against_change(store.atomic, swaps)) return conflict;
        if (!swaps) cell->change = store;
      } else if (!store.atomic && !scheduler.happened_before(cell->change)) {
        cell->change = {};  // several threads store this value, and each may read its own store back
      }
      (store.atomic ? cell->atomics : cell->writes).add(store);
    }
    return {};
  }

 private:
  struct Cell {
    Stamp change;  // the write that gave the location its value
    Accesses writes, atomics, reads;

    Conflict against_change(bool atomic, bool swaps = false) const {
      if (Stamp other = writes.unordered(); other.time) return {other, "writes"};
      if (Stamp other = atomic ? Stamp() : atomics.unordered(); other.time) return {other, "writes"};
      if (Stamp other = swaps ? Stamp() : reads.unordered(); other.time) return {other, "reads"};
      return {};
    }
  };

  // A cell covers as many bytes as the narrowest access so far: usually one element.
  std::pair<Cell*, Cell*> cells(size_t offset, size_t size) {
    int shift = __builtin_ctzl(offset | size | 1ul << shift_);
    if (shift != shift_ || cells_.empty()) split_cells(shift);
    return {cells_.data() + (offset >> shift), cells_.data() + ((offset + size) >> shift)};
  }

  void split_cells(int shift) {
    bool fresh = cells_.empty();
    scheduler.allocate([&] { cells_.resize((array_size_ >> shift) + 1); });
    if (!fresh)
      for (size_t i = cells_.size(); i-- > 0;) cells_[i] = cells_[i >> (shift_ - shift)];
    shift_ = shift;
  }

  std::vector<Cell> cells_;
  size_t array_size_ = 0;
  int shift_ = 4;
};

}  // namespace emu
