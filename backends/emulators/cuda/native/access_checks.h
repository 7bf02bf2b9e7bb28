// Judges each load and store of the running kernel, just before it happens.
#pragma once
#include <dlfcn.h>

#include <map>

#include "arrays.h"
#include "device_memory.h"

namespace emu {

enum class Access { kRead, kWrite, kAtomic };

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

  void begin_run(Filling new_filling, const void* kernel_code) {
    filling = new_filling, kernel_code_ = kernel_code, store_.array = nullptr;
    undefined_reads.clear();
  }

  void check(char* address, size_t size, Access access) {
    if (scheduler.on_own_stack(address)) return;
    Array* array = arrays.find(address);
    if (!array) return check_outside_arrays(address, size, access);
    size_t position = address - array->data, offset = position - own_copy(*array);
    check_place(*array, offset, size, access);
    if (!array->incoming.empty()) require_no_copy(*array, offset, size, verb(access));

    uint8_t* written = array->written.data() + position;
    bool defined = true;
    for (size_t i = 0; i < size; ++i) defined &= written[i];
    // Global offsets are left out of the hash, since blocks that do the same work differ in them.
    size_t place = (array->space == Space::kGlobal ? 0 : offset) * ArraySlots::kCount + arrays.slot_of(*array);
    scheduler.extend_path(place << 3 | int(access) << 1 | defined);
    if (!defined && access != Access::kWrite) note_undefined_read(*array, offset, size);
    if (array->space != Space::kLocal) check_order(*array, offset, size, access, defined);
    if (access != Access::kRead) memset(written, 1, size);
  }

  // A store is judged once it has happened, when its value is known: before this thread stores
  // again, reads the same place, waits or exits.
  void finish_store() {
    Array* array = store_.array;
    if (!array) return;
    store_.array = nullptr;
    bool changed = !store_.was_defined || memcmp(store_.before, array->data + store_.offset, store_.size);
    if (Conflict conflict = array->history.write(store_.offset, store_.size, changed, store_.stamp)) {
      scheduler.thread().line = store_.stamp.line;
      stop_at_race(*array, store_.offset, store_.size, "writes", conflict);
    }
  }

  // Checks an asynchronous copy as it starts, and marks its target bytes as in use until it completes.
  void expect_copy(char* address, size_t size, const uint8_t* bytes) {
    finish_store();
    Array* array = arrays.find(address);
    if (!array || array->space != Space::kShared) return check_outside_arrays(address, size, Access::kWrite);
    size_t offset = address - array->data;
    check_place(*array, offset, size, Access::kWrite);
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

  [[noreturn]] void stop_at_misaligned_vector(char* address, size_t alignment) {
    Array* array = arrays.find(address);
    if (!array) scheduler.stop(make_fault(kUnsupported, "a scalar or vector variable is used as a wider type"));
    stop_at("misaligned access", *array, address - array->data - own_copy(*array), alignment, "accesses");
  }

 private:
  static const char* verb(Access access) { return access == Access::kRead ? "reads" : "writes"; }

  static const char* out_of_bounds(Access access) {
    return access == Access::kRead ? "out-of-bounds read" : "out-of-bounds write";
  }

  static size_t own_copy(const Array& array) { return array.fiber_stride * scheduler.thread().fiber->number; }

  static Fault describe(const char* kind, const Array& array, long offset, size_t size, const char* verb) {
    Fault fault = make_fault(kind, "%s %s %zu bytes at byte offset %ld of %s array %s (%zu bytes)",
                             scheduler.name(scheduler.now()).text, verb, size, offset, array.space_name(),
                             array.name, array.size);
    fault.line = scheduler.thread().line;
    return fault;
  }

  [[noreturn]] static void stop_at(const char* kind, const Array& array, long offset, size_t size, const char* verb) {
    scheduler.stop(describe(kind, array, offset, size, verb));
  }

  static void check_place(const Array& array, size_t offset, size_t size, Access access) {
    if (offset > array.size || size > array.size - offset)
      stop_at(out_of_bounds(access), array, offset, size, verb(access));
    if (offset & (size - 1)) stop_at("misaligned access", array, offset, size, verb(access));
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
    fault.other_line = conflict.access.line;
    scheduler.stop(fault);
  }

  void check_order(Array& array, size_t offset, size_t size, Access access, bool defined) {
    if (access == Access::kRead) {
      if (store_.array == &array && offset < store_.offset + store_.size && store_.offset < offset + size)
        finish_store();
      if (Conflict conflict = array.history.read(offset, size)) stop_at_race(array, offset, size, "reads", conflict);
    } else {
      finish_store();
      store_ = {&array, offset, size, defined, scheduler.now(access == Access::kAtomic), {}};
      memcpy(store_.before, array.data + offset, size);
    }
  }

  // Outside its arrays and its stack, a kernel may only read its own constants.
  void check_outside_arrays(char* address, size_t size, Access access) {
    Dl_info target, kernel;
    if (access == Access::kRead && dladdr(address, &target) && dladdr(kernel_code_, &kernel) &&
        target.dli_fbase == kernel.dli_fbase)
      return;
    scheduler.stop(make_fault(out_of_bounds(access), "%s %s %zu bytes far from every array",
                              scheduler.name(scheduler.now()).text, verb(access), size));
  }

  struct {
    Array* array;
    size_t offset, size;
    bool was_defined;
    Stamp stamp;
    char before[16];
  } store_;
  const void* kernel_code_;
};

inline AccessChecker checker;

}  // namespace emu
