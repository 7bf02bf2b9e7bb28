// Judges each load and store of the running kernel, just before it happens.
#pragma once
#include <map>

#include "arrays.h"
#include "device_memory.h"

namespace emu {

enum class Access { kRead, kWrite, kAtomic, kCompareAndSwap };

// Stands in for a slot number where an undefined value came from a shuffle.
constexpr int kShuffleSlot = -1;

// The byte that fills uninitialised memory. One array can keep kPoison while the others get another
// byte, which shows whether the result depends on that array.
struct Filling {
  uint8_t value = kPoison;
  int poisoned_slot = ArraySlots::kCount;

  uint8_t of(int slot) const { return slot == poisoned_slot ? kPoison : value; }
};

class AccessChecker {
 public:
  Filling filling;
  std::map<int, Fault> undefined_reads;  // the first uninitialised read of each array, by slot
  bool has_fenced;

  void begin_run(Filling new_filling, const std::vector<char>& arguments) {
    filling = new_filling, arguments_ = &arguments, store_.array = nullptr, has_fenced = false;
    undefined_reads.clear();
  }

  bool is_argument(const char* address) const { return size_t(address - arguments_->data()) < arguments_->size(); }

  void check(char* address, size_t size, Access access) { check(address, size, access, size); }

  void check(char* address, size_t size, Access access, size_t alignment) {
    if (scheduler.on_own_stack(address)) return;
    Array* array = arrays.find(address);
    if (!array) return check_outside_arrays(address, size, access);
    size_t position = address - array->data, offset = position - own_copy(*array);
    check_place(*array, offset, size, access, alignment);
    if (!array->incoming.empty()) require_no_copy(*array, offset, size, verb(access));

    uint8_t* written = array->written.data() + position;
    bool defined = true;
    for (size_t i = 0; i < size; ++i) defined &= written[i];
    extend_path(*array, offset, access, defined);
    if (!defined && access != Access::kWrite) note_undefined_read(*array, offset, size);
    if (array->space != Space::kLocal) check_order(*array, offset, size, access, defined);
    if (access != Access::kRead) memset(written, 1, size);
  }

  // Does all that `check` does, if this is a plain access to a local array, as most are. Returns whether it is.
  template <size_t kSize> bool check_plain_local(char* address, Access access) {
    Array* array = arrays.find(address);
    if (!array || array->space != Space::kLocal) return false;
    size_t position = address - array->data, offset = position - own_copy(*array);
    if (offset >= array->size || offset + kSize > array->size || offset % kSize) return false;
    bool defined = !memcmp(&array->written[position], "\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1", kSize);
    if (!defined && access == Access::kRead) return false;
    extend_path(*array, offset, access, defined);
    memset(&array->written[position], 1, kSize);
    return true;
  }

  // A store is judged once it has happened, when its value is known: before this thread stores
  // again, reads the same place, waits or exits.
  void finish_store() {
    Array* array = store_.array;
    if (!array) return;
    store_.array = nullptr;
    bool changed = !store_.was_defined || memcmp(store_.before.data(), array->data + store_.offset, store_.size);
    if (Conflict conflict = array->history.write(store_.offset, store_.size, changed, store_.stamp, store_.swaps)) {
      scheduler.thread().site = store_.stamp.site;
      stop_at_race(*array, store_.offset, store_.size, "writes", conflict);
    }
  }

  // Checks an asynchronous copy as it starts, and marks its target bytes as in use until it completes.
  void expect_copy(char* address, size_t size, const uint8_t* bytes) {
    finish_store();
    Array* array = arrays.find(address);
    if (!array || array->space != Space::kShared) return check_outside_arrays(address, size, Access::kWrite);
    size_t offset = address - array->data;
    check_place(*array, offset, size, Access::kWrite, size);
    array->incoming.resize(array->size);
    bool changes_value = false;
    for (size_t i = 0; i < size; ++i) {
      const Incoming& earlier = array->incoming[offset + i];
      if (earlier.copy.time && earlier.value != bytes[i]) require_no_copy(*array, offset, size, "copies");
      changes_value |= !array->written[offset + i] || uint8_t(address[i]) != bytes[i];
    }
    if (!changes_value) return;
    if (Conflict conflict = array->history.would_change(offset, size))
      stop_at_race(*array, offset, size, "copies", conflict);
    for (size_t i = 0; i < size; ++i) array->incoming[offset + i] = {scheduler.now(), bytes[i]};
  }

  // Completes an asynchronous copy. It counts as a store by the running thread, which others may
  // read only after a barrier.
  void land_copy(char* address, size_t size, const uint8_t* bytes) {
    Array& array = *arrays.find(address);
    Incoming* incoming = &array.incoming[address - array.data];
    for (size_t i = 0; i < size; ++i)
      if (incoming[i].value == bytes[i]) incoming[i] = {};
    check(address, size, Access::kWrite);
    memcpy(address, bytes, size);
    finish_store();
  }

  // Checks the source of an asynchronous copy as it completes: a GPU may read it at any time until then.
  void require_unchanged(char* source, size_t size, const uint8_t* bytes) {
    Array* array = arrays.find(source);
    if (!array) return;
    finish_store();
    size_t offset = source - array->data;
    if (memcmp(source, bytes, size))
      stop_at_race(*array, offset, size, "copies", {array->history.last_change(offset, size), "writes"}, "wait");
    if (array->space == Space::kGlobal) array->history.read(offset, size);
  }

  // A variable on the stack is in registers on a GPU, where it has no alignment.
  void stop_at_misaligned_vector(char* address, size_t alignment) {
    if (Array* array = arrays.find(address))
      stop_at("misaligned access", *array, address - array->data - own_copy(*array), alignment, "accesses");
  }

 private:
  static const char* verb(Access access) { return access == Access::kRead ? "reads" : "writes"; }

  static const char* out_of_bounds(Access access) {
    return access == Access::kRead ? "out-of-bounds read" : "out-of-bounds write";
  }

  static size_t own_copy(const Array& array) { return array.fiber_stride * scheduler.thread().fiber->number; }

  // Global offsets are left out of the hash, since blocks that do the same work differ in them.
  static void extend_path(const Array& array, size_t offset, Access access, bool defined) {
    size_t place = (array.space == Space::kGlobal ? 0 : offset) * ArraySlots::kCount + arrays.slot_of(array);
    scheduler.extend_path(place << 3 | int(access) << 1 | defined);
  }

  static Fault describe(const char* kind, const Array& array, long offset, size_t size, const char* verb) {
    Fault fault = make_fault(kind, "%s %s %zu bytes at byte offset %ld of %s array %s (%zu bytes)",
                             scheduler.name(scheduler.now()).text, verb, size, offset, array.space_name(),
                             array.name, array.size);
    fault.site = scheduler.thread().site;
    return fault;
  }

  [[noreturn]] static void stop_at(const char* kind, const Array& array, long offset, size_t size, const char* verb) {
    scheduler.stop(describe(kind, array, offset, size, verb));
  }

  static void check_place(const Array& array, size_t offset, size_t size, Access access, size_t alignment) {
    if (offset > array.size || size > array.size - offset)
      stop_at(out_of_bounds(access), array, offset, size, verb(access));
    if (offset & (alignment - 1)) stop_at("misaligned access", array, offset, size, verb(access));
  }

  static void require_no_copy(const Array& array, size_t offset, size_t size, const char* verb) {
    for (size_t i = offset; i < offset + size; ++i)
      if (Stamp copy = array.incoming[i].copy; copy.time)
        stop_at_race(array, offset, size, verb, {copy, "fills by cp.async"}, "wait");
  }

  __attribute__((noinline)) void note_undefined_read(const Array& array, size_t offset, size_t size) {
    int slot = arrays.slot_of(array);
    if (!undefined_reads.count(slot)) undefined_reads[slot] = describe("uninitialised read", array, offset, size, "reads");
  }

  [[noreturn]] static void stop_at_race(const Array& array, size_t offset, size_t size, const char* verb,
                                        Conflict conflict, const char* missing = "barrier") {
    Fault fault = make_fault("data race", "%s, which %s %s with no %s between",
                             describe("", array, offset, size, verb).detail, scheduler.name(conflict.access).text,
                             conflict.verb, missing);
    fault.other_site = conflict.access.site;
    scheduler.stop(fault);
  }

  void check_order(Array& array, size_t offset, size_t size, Access access, bool defined) {
    if (access == Access::kRead) {
      if (store_.array == &array && offset < store_.offset + store_.size && store_.offset < offset + size)
        finish_store();
      if (Conflict conflict = array.history.read(offset, size)) stop_at_race(array, offset, size, "reads", conflict);
    } else {
      finish_store();
      store_.array = &array, store_.offset = offset, store_.size = size, store_.was_defined = defined;
      store_.stamp = scheduler.now(access != Access::kWrite), store_.swaps = access == Access::kCompareAndSwap;
      if (size > store_.before.size()) scheduler.allocate([&] { store_.before.resize(size); });
      memcpy(store_.before.data(), array.data + offset, size);
    }
  }

  // Outside its arrays and its stack, a kernel may only read its arguments, its indices and its module's constants.
  void check_outside_arrays(char* address, size_t size, Access access) {
    if (scheduler.library().contains(address)) {
      if (access == Access::kRead && !scheduler.library().is_unset(address)) return;
      scheduler.stop(make_fault(kUnsupported, "a __device__ variable is written, or has no initializer"));
    }
    if (access == Access::kRead && is_argument(address)) return;
    for (Dim3* index : {&stridewise_thread_index, &stridewise_block_index, &stridewise_block_size, &stridewise_grid_size})
      if (access == Access::kRead && size_t(address - reinterpret_cast<char*>(index)) < sizeof *index) return;
    const char* place = uintptr_t(address) < 1 << 20 ? "through a null pointer" : "far from every array";
    scheduler.stop(make_fault(out_of_bounds(access), "%s %s %zu bytes %s", scheduler.name(scheduler.now()).text,
                              verb(access), size, place));
  }

  struct {
    Array* array;
    size_t offset, size;
    bool was_defined, swaps;
    Stamp stamp;
    std::vector<char> before;
  } store_;
  const std::vector<char>* arguments_;
};

inline AccessChecker checker;

}  // namespace emu
