// One kernel launch: checks its sizes, copies its arguments in, runs it, and copies them back.
#pragma once
#include <sstream>
#include <string>
#include <vector>

#include "access_checks.h"

namespace emu {

class Launch {
 public:
  static inline Launch* current;

  Launch(const Library& library, const Kernel& kernel, const LaunchSizes& sizes, void* const* values,
         DeviceMemory& memory)
      : library_(library), kernel_(kernel), sizes_(sizes) {
    auto padded = [&](size_t i) { return (kernel.parameters[i].size + 15) / 16 * 16; };
    size_t end = kFirstArgument;
    for (size_t i = 0; i < kernel.parameter_count; ++i) end += padded(i);
    arguments_.assign(end, 1);
    std::istringstream names(kernel.parameter_names);
    for (size_t i = 0, start = kFirstArgument; i < kernel.parameter_count; start += padded(i++)) {
      std::string name = "argument " + std::to_string(i);
      names >> name;
      values_.push_back(memcpy(&arguments_[start], values[i], kernel.parameters[i].size));
      if (kernel.parameters[i].is_pointer) bind(*static_cast<char**>(values_[i]), name, memory);
    }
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

  // The next three are called by the running thread.

  // Gives a local array a slot. `original` is the same array on the thread's stack, which is not used
  // but tells the arrays of a recursion apart.
  void* local_array(const char* original, const char* name, size_t size, bool initialised) {
    const Fiber& fiber = *scheduler.thread().fiber;
    Array& array = local_slot(name, fiber.top - original, size);
    size_t start = array.fiber_stride * fiber.number;
    if (start + size > array.written.size()) extend(array, start + size);
    array.poison(start, checker.filling.of(arrays.slot_of(array)));
    if (initialised) memcpy(array.data + start, original, size), memset(&array.written[start], 1, size);
    return array.data + start;
  }

  // Returns the address of the __shared__ or __constant__ variable at this offset among the module's.
  void* variable(size_t offset) {
    for (auto [known, array] : variables_)
      if (known == offset) return for_this_block(*array);
    for (const Variable& variable : library_.variables) {
      if (variable.offset != offset) continue;
      // CUDA runs no constructor for such variables, so the flag that says that it has run is set.
      if (variable.kind == Variable::kConstructorGuard) return arguments_.data();
      variables_.emplace_back(offset, &open(variable));
      return for_this_block(*variables_.back().second);
    }
    scheduler.stop(make_fault(kUnsupported, "a __shared__ array has no elements"));
  }

  void require_at_most(long max_threads) const {
    if (thread_count() > max_threads)
      scheduler.stop(make_fault("invalid launch", "a block has %ld threads; __launch_bounds__ allows %ld",
                                thread_count(), max_threads));
  }

 private:
  static constexpr size_t kFirstArgument = 16;  // the bytes before it are ones

  struct Local {
    const char* name;
    size_t depth, size;
    Array* array;
  };

  struct Global {
    Allocation* allocation;  // null for a pointer that is not to device memory
    std::string name;

    size_t size() const { return allocation ? allocation->used : 0; }
  };

  // Points an argument at the slot of its allocation. Arguments that alias share one slot.
  void bind(char*& pointer, const std::string& name, DeviceMemory& memory) {
    if (!pointer) return;
    Allocation* allocation = memory.find(pointer);
    size_t slot = 0;
    while (slot < globals_.size() && !(allocation && globals_[slot].allocation == allocation)) ++slot;
    if (slot == globals_.size())
      globals_.push_back({allocation, name + (allocation ? "" : ", which is not device memory")});
    else
      globals_[slot].name += " or " + name;
    if (slot < ArraySlots::kCount) pointer = arrays[slot].data + (allocation ? pointer - allocation->address : 0);
  }

  long thread_count() const { return sizes_.block[0] * sizes_.block[1] * sizes_.block[2]; }

  Fault check_sizes() const {
    for (int axis = 0; axis < 3; ++axis) {
      if (sizes_.grid[axis] < 1 || sizes_.grid[axis] > kMaxGrid[axis])
        return make_fault("invalid launch", "gridDim.%c is %ld; a GPU allows 1 to %ld", "xyz"[axis],
                          sizes_.grid[axis], kMaxGrid[axis]);
      if (sizes_.block[axis] < 1 || sizes_.block[axis] > kMaxBlock[axis])
        return make_fault("invalid launch", "blockDim.%c is %ld; a GPU allows 1 to %ld", "xyz"[axis],
                          sizes_.block[axis], kMaxBlock[axis]);
    }
    if (thread_count() > kMaxThreads)
      return make_fault("invalid launch", "a block has %ld threads; a GPU allows %d", thread_count(), kMaxThreads);
    return check_shared_size();
  }

  Fault check_shared_size() const {
    // The host is taken to opt in by the dynamic size alone, as TVM's runtime (CUDAWrappedFunc) does.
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

  static Array& open(Space space, const char* name, size_t size) {
    Array* array;
    scheduler.allocate([&] { array = arrays.open(arrays.first_free(), space, name, size); });
    if (!array) scheduler.stop(does_not_fit(name, size));
    return *array;
  }

  static void extend(Array& array, size_t size) {
    bool fits;
    scheduler.allocate([&] { fits = arrays.extend(array, size); });
    if (!fits) scheduler.stop(does_not_fit(array.name, array.size));
  }

  Array& local_slot(const char* name, size_t depth, size_t size) {
    for (const Local& local : locals_)
      if (local.depth == depth && local.name == name && local.size == size) return *local.array;
    locals_.push_back({name, depth, size, &open(Space::kLocal, name, size)});
    return *locals_.back().array;
  }

  Array& open(const Variable& variable) {
    const char* name = variable.name.c_str();
    if (variable.kind == Variable::kDynamicShared)
      return *(dynamic_shared_ = dynamic_shared_ ? dynamic_shared_ : &open(Space::kShared, name, sizes_.dynamic_shared));
    if (variable.kind == Variable::kShared) {
      static_shared_ += variable.size;
      if (Fault fault = check_shared_size()) scheduler.stop(fault);
      return open(Space::kShared, name, variable.size);
    }
    if (variable.contents.find_first_not_of('\0') == std::string::npos)
      scheduler.stop(make_fault(kUnsupported, "__constant__ %s holds only zeros, since host code is not run; "
                                "give it an initializer, or pass it as an argument", name));
    Array& array = open(Space::kConstant, name, variable.size);
    memcpy(array.data, variable.contents.data(), variable.size), memset(array.written.data(), 1, variable.size);
    return array;
  }

  static void* for_this_block(Array& array) {
    if (array.block_start != scheduler.block_start() && array.space == Space::kShared) {
      array.block_start = scheduler.block_start();
      array.poison(0, checker.filling.of(arrays.slot_of(array)));
      array.history.reset(array.size);
      array.incoming.clear();
    }
    return array.data;
  }

  Fault run(Filling filling) {
    arrays.close_all();
    static_shared_ = 0, dynamic_shared_ = nullptr;
    locals_.clear(), variables_.clear();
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
    checker.begin_run(filling, arguments_);
    auto dim3 = [](std::array<long, 3> size) { return Dim3{unsigned(size[0]), unsigned(size[1]), unsigned(size[2])}; };
    return scheduler.run(library_, kernel_, values_.data(), dim3(sizes_.grid), dim3(sizes_.block), chosen_blocks_);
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

  const Library& library_;
  const Kernel& kernel_;
  LaunchSizes sizes_;
  std::vector<char> arguments_;
  std::vector<void*> values_;    // where each argument lies in arguments_
  std::vector<Global> globals_;  // these have the first slots, and other arrays get theirs when first used
  std::vector<Local> locals_;
  std::vector<std::pair<size_t, Array*>> variables_;  // by offset
  Array* dynamic_shared_;
  std::vector<uint64_t> chosen_blocks_;
  size_t static_shared_ = 0;
};

}  // namespace emu
