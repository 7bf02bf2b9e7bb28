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

class AccessHistory {
 public:
  void reset(size_t array_size) {
    array_size_ = array_size, shift_ = 4;
    cells_.clear();
  }

  void release() { cells_ = std::vector<Cell>(); }

  Conflict read(size_t offset, size_t size) {
    auto [cell, end] = cells(offset, size);
    for (; cell != end; ++cell) {
      if (!scheduler.happened_before(cell->change)) return {cell->change, "writes"};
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

  Conflict write(size_t offset, size_t size, bool changes_value, Stamp store) {
    auto [cell, end] = cells(offset, size);
    for (; cell != end; ++cell) {
      if (changes_value) {
        if (Conflict conflict = cell->against_change(store.atomic)) return conflict;
        cell->change = store;
      } else if (!store.atomic && !scheduler.happened_before(cell->change)) {
        cell->change = {};  // several threads store this value, and each may read its own store back
      }
      cell->writes.add(store);
    }
    return {};
  }

 private:
  // The latest access and one by another thread. One from an earlier block is kept for good, since
  // no barrier can ever order it.
  struct Accesses {
    Stamp latest, other;

    void add(Stamp access) {
      bool same_thread = latest.thread == access.thread && latest.time >= scheduler.block_start();
      bool keep_other = other.time != 0 && other.time < scheduler.block_start();
      if (!same_thread && !keep_other) other = latest;
      latest = access;
    }
  };

  struct Cell {
    Stamp change;  // the write that gave the location its value
    Accesses writes, reads;

    Conflict against_change(bool atomic) const {
      for (Stamp other : {writes.latest, writes.other})
        if (!(atomic && other.atomic) && !scheduler.happened_before(other)) return {other, "writes"};
      for (Stamp other : {reads.latest, reads.other})
        if (!scheduler.happened_before(other)) return {other, "reads"};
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
    cells_.resize((array_size_ >> shift) + 1);
    if (!fresh)
      for (size_t i = cells_.size(); i-- > 0;) cells_[i] = cells_[i >> (shift_ - shift)];
    shift_ = shift;
  }

  std::vector<Cell> cells_;
  size_t array_size_ = 0;
  int shift_ = 4;
};

}  // namespace emu
