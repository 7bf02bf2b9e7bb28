// One kernel launch: checks its sizes, copies its arguments in, runs it, and copies them back.
#pragma once
#include <array>
#include <string>
#include <vector>

#include "access_checks.h"

namespace emu {

// The limits of compute capability 8.0.
constexpr long kMaxGrid[3] = {2147483647, 65535, 65535}, kMaxBlock[3] = {1024, 1024, 64};
// A block gets more shared memory than the default only if the host opts in, and only as dynamic memory.
constexpr size_t kDefaultShared = 48 << 10, kMaxShared = 163 << 10;

struct LaunchSizes {
  std::array<long, 3> grid{1, 1, 1}, block{1, 1, 1};
  size_t dynamic_shared = 0;
};

struct Parameter {
  enum Kind { kPointer, kInteger, kReal };
  std::string name;
  Kind kind;
};

struct Kernel {
  std::string name, source;
  KernelEntry entry;
  std::vector<Parameter> parameters;
  long max_threads;  // from __launch_bounds__
};

class Launch {
 public:
  static inline Launch* current;

  Launch(const Kernel& kernel, const LaunchSizes& sizes, std::vector<Argument> arguments, DeviceMemory& memory)
      : kernel_(kernel), sizes_(sizes), arguments_(std::move(arguments)) {
    for (size_t i = 0; i < arguments_.size(); ++i)
      if (kernel.parameters[i].kind == Parameter::kPointer) bind(arguments_[i], kernel.parameters[i], memory);
    current = this;
  }

  ~Launch() { arrays.close_all(); }

  // Runs the kernel, and returns its fault if it has one. Only a run without one changes device memory.
  Fault execute() {
    if (Fault fault = check_sizes()) return fault;
    if (Fault fault = run({})) return fault;
    std::vector<Contents> result = global_contents();
    if (Fault fault = find_undefined_read_that_matters(result)) return fault;
    for (size_t slot = 0; slot < globals_.size(); ++slot) {
      if (!globals_[slot].allocation) continue;
      Contents& target = globals_[slot].allocation->contents;
      std::copy(result[slot].bytes.begin(), result[slot].bytes.end(), target.bytes.begin());
      std::copy(result[slot].written.begin(), result[slot].written.end(), target.written.begin());
    }
    return {};
  }

  // The next three are called by the running thread, where the source declares an array.
  void* local_array(int number, const char* name, size_t size) {
    Array& array = declared(globals_.size() + 1 + number, Space::kLocal, name, size);
    size_t start = array.fiber_stride * scheduler.thread().fiber->number;
    if (!arrays.extend(array, start + size)) scheduler.stop(does_not_fit(name, size));
    array.poison(start, checker.filling.of(arrays.slot_of(array)));
    return array.data + start;
  }

  void* shared_array(int number, const char* name, size_t size) {
    int slot = globals_.size() + 1 + number;
    if (slot < ArraySlots::kCount && arrays[slot].space == Space::kUnused) static_shared_ += size;
    if (Fault fault = check_shared_size()) scheduler.stop(fault);
    return for_this_block(declared(slot, Space::kShared, name, size));
  }

  void* dynamic_shared_array(const char* name) {
    return for_this_block(declared(globals_.size(), Space::kShared, name, sizes_.dynamic_shared));
  }

 private:
  struct Global {
    Allocation* allocation;  // null for a pointer that is not to device memory
    std::string name;

    size_t size() const { return allocation ? allocation->used : 0; }
  };

  // Points an argument at the slot of its allocation. Arguments that alias share one slot.
  void bind(Argument& argument, const Parameter& parameter, DeviceMemory& memory) {
    Allocation* allocation = memory.find(argument.pointer);
    size_t slot = 0;
    while (slot < globals_.size() && !(allocation && globals_[slot].allocation == allocation)) ++slot;
    if (slot == globals_.size())
      globals_.push_back({allocation, parameter.name + (allocation ? "" : ", which is not device memory")});
    size_t offset = allocation ? static_cast<char*>(argument.pointer) - allocation->address : 0;
    if (slot < ArraySlots::kCount) argument.pointer = arrays[slot].data + offset;
  }

  Fault check_sizes() const {
    for (int axis = 0; axis < 3; ++axis) {
      if (sizes_.grid[axis] < 1 || sizes_.grid[axis] > kMaxGrid[axis])
        return make_fault("invalid launch", "gridDim.%c is %ld; a GPU allows 1 to %ld", "xyz"[axis],
                          sizes_.grid[axis], kMaxGrid[axis]);
      if (sizes_.block[axis] < 1 || sizes_.block[axis] > kMaxBlock[axis])
        return make_fault("invalid launch", "blockDim.%c is %ld; a GPU allows 1 to %ld", "xyz"[axis],
                          sizes_.block[axis], kMaxBlock[axis]);
    }
    long threads = sizes_.block[0] * sizes_.block[1] * sizes_.block[2];
    if (threads > kMaxThreads)
      return make_fault("invalid launch", "a block has %ld threads; a GPU allows %d", threads, kMaxThreads);
    if (threads > kernel_.max_threads)
      return make_fault("invalid launch", "a block has %ld threads; __launch_bounds__ allows %ld", threads,
                        kernel_.max_threads);
    return check_shared_size();
  }

  Fault check_shared_size() const {
    // TVM's runtime (CUDAWrappedFunc) opts in by the dynamic size alone, without counting static arrays.
    size_t limit = sizes_.dynamic_shared >= kDefaultShared ? kMaxShared : kDefaultShared;
    if (static_shared_ <= kDefaultShared && sizes_.dynamic_shared <= limit - static_shared_) return {};
    return make_fault("invalid launch",
                      "a block has %zu bytes of static and %zu of dynamic shared memory; this launch may have %zu "
                      "static and %zu in all",
                      static_shared_, sizes_.dynamic_shared, kDefaultShared, limit);
  }

  static Fault does_not_fit(const char* name, size_t size) {
    return make_fault(kUnsupported, "the emulator has no room for array %s (%zu bytes)", name, size);
  }

  static Array& declared(int slot, Space space, const char* name, size_t size) {
    if (slot < ArraySlots::kCount && arrays[slot].space != Space::kUnused) return arrays[slot];
    Array* array = arrays.open(slot, space, name, size);
    if (!array) scheduler.stop(does_not_fit(name, size));
    return *array;
  }

  static void* for_this_block(Array& array) {
    if (array.block_start != scheduler.block_start()) {
      array.block_start = scheduler.block_start();
      array.poison(0, checker.filling.of(arrays.slot_of(array)));
      array.history.reset(array.size);
      array.incoming.clear();
    }
    return array.data;
  }

  Fault run(Filling filling) {
    arrays.close_all();
    static_shared_ = 0;
    for (size_t slot = 0; slot < globals_.size(); ++slot) {
      const Global& global = globals_[slot];
      Array* array = arrays.open(slot, Space::kGlobal, global.name.c_str(), global.size());
      if (!array) return does_not_fit(global.name.c_str(), global.size());
      for (size_t i = 0; i < global.size(); ++i) {
        const Contents& contents = global.allocation->contents;
        array->written[i] = contents.written[i];
        array->data[i] = contents.written[i] ? contents.bytes[i] : filling.of(slot);
      }
    }
    checker.begin_run(filling, reinterpret_cast<const void*>(kernel_.entry));
    auto dim3 = [](std::array<long, 3> size) { return Dim3{unsigned(size[0]), unsigned(size[1]), unsigned(size[2])}; };
    return scheduler.run(kernel_.entry, arguments_.data(), dim3(sizes_.grid), dim3(sizes_.block), chosen_blocks_);
  }

  std::vector<Contents> global_contents() const {
    std::vector<Contents> result(globals_.size());
    for (size_t slot = 0; slot < globals_.size(); ++slot) {
      const Array& array = arrays[slot];
      result[slot].reset(array.size);
      for (size_t i = 0; i < array.size; ++i)
        if ((result[slot].written[i] = array.written[i])) result[slot].bytes[i] = array.data[i];
    }
    return result;
  }

  bool reproduces(const std::vector<Contents>& result, Filling filling) {
    if (run(filling)) return false;
    std::vector<Contents> again = global_contents();
    return std::equal(result.begin(), result.end(), again.begin(), [](const Contents& a, const Contents& b) {
      return a.bytes == b.bytes && a.written == b.written;
    });
  }

  // Schedules often load padding and then drop it. Such a read counts only if the kernel's result
  // changes when undefined memory holds zeros, or large numbers, in place of NaN.
  Fault find_undefined_read_that_matters(std::vector<Contents> result) {
    const std::map<int, Fault> reads = checker.undefined_reads;
    if (reads.empty()) return {};
    // To save time, only one of the blocks that made the same accesses runs again.
    if (long(scheduler.distinct_blocks().size()) * 2 < sizes_.grid[0] * sizes_.grid[1] * sizes_.grid[2]) {
      chosen_blocks_ = scheduler.distinct_blocks();
      run({});
      result = global_contents();
    }
    for (uint8_t value : {0x00, 0x7b}) {
      if (reproduces(result, {value})) continue;
      // The array to blame is the one that brings the first result back when it alone holds NaNs again.
      for (const auto& [slot, fault] : reads)
        if (reproduces(result, {value, slot})) return fault;
      return reads.rbegin()->second;
    }
    return {};
  }

  const Kernel& kernel_;
  LaunchSizes sizes_;
  std::vector<Argument> arguments_;
  std::vector<Global> globals_;  // slots: these, then dynamic shared memory, then the declared arrays
  std::vector<uint64_t> chosen_blocks_;
  size_t static_shared_ = 0;
};

}  // namespace emu
