// What compiled kernels call to wait for each other, to get their arrays and to round. cuda_*.h declare these
// functions. Those that go with an access to memory are in memory_calls.h.
#pragma once
#include "async_copies.h"
#include "float16.h"
#include "launch.h"

// Each function that can fault or wait starts with this.
#define EMU_NOTE_CALLER() scheduler.note_caller(__builtin_frame_address(0))

namespace emu {

inline void wait(Thread::State state, uint32_t mask = 0) {
  checker.finish_store();
  scheduler.wait(state, mask);
}

inline void converge(WarpOp op) {
  scheduler.thread().op = op;
  wait(Thread::kConverging);
}

inline void wait_for_lanes(WarpOp op, uint32_t mask) {
  if (!(mask >> scheduler.lane() & 1))
    scheduler.stop(make_fault("divergent barrier", "%s is lane %d of its warp, which its own mask 0x%08x leaves out",
                              scheduler.name(scheduler.now()).text, scheduler.lane(), mask));
  scheduler.thread().op = op;
  wait(Thread::kAtWarpSync, mask);
}

inline int shuffle_source(int mode, int lane, int operand, int width) {
  int first = lane & ~(width - 1), last = first + width - 1;
  operand &= kWarpSize - 1;
  switch (mode) {  // in the order of emu_shuffle_mode
    case 0: return first + (operand & (width - 1));
    case 1: return lane - operand >= first ? lane - operand : lane;
    case 2: return lane + operand <= last ? lane + operand : lane;
    default: return (lane ^ operand) <= last ? lane ^ operand : lane;
  }
}

// With a constant size, the usual copy needs no call.
inline void copy_lane(void* to, const void* from, size_t size) {
  size == 4 ? memcpy(to, from, 4) : memcpy(to, from, size);
}

EMU_EXPORT void stridewise_shuffle(unsigned mask, void* value, size_t size, int mode, int operand, int width) {
  EMU_NOTE_CALLER();
  Thread& self = scheduler.thread();
  if (size > sizeof self.offered) scheduler.stop(make_fault(kUnsupported, "a shuffle of %zu bytes", size));
  copy_lane(&self.offered, value, size);
  self.source_lane = shuffle_source(mode, scheduler.lane(), operand, width) & (kWarpSize - 1);
  wait_for_lanes(WarpOp(mode), mask);
  // CUDA leaves the value undefined if the source takes no part, or the width is not a power of two.
  if (self.mask >> self.source_lane & 1 && __builtin_popcount(width) == 1 && width <= kWarpSize) {
    copy_lane(value, &self.received, size);
    return;
  }
  memset(value, checker.filling.of(kShuffleSlot), size);
  scheduler.extend_path(kShuffleSlot);
  if (checker.undefined_reads.count(kShuffleSlot)) return;
  Fault& fault = checker.undefined_reads[kShuffleSlot];
  fault = make_fault("uninitialised read", "%s shuffles from lane %d with width %d, among lanes 0x%08x",
                     scheduler.name(scheduler.now()).text, self.source_lane, width, self.mask);
  fault.site = self.site;
}

EMU_EXPORT unsigned stridewise_ballot(unsigned mask, int predicate) {
  EMU_NOTE_CALLER();
  scheduler.thread().offered = predicate != 0;
  wait_for_lanes(WarpOp::kBallot, mask);
  return scheduler.thread().received;
}

EMU_EXPORT int stridewise_sync_threads(int predicate) {
  EMU_NOTE_CALLER();
  scheduler.thread().offered = predicate != 0;
  scheduler.thread().barrier = scheduler.library().call_path(static_cast<void**>(__builtin_frame_address(0)));
  wait(Thread::kAtBarrier);
  return scheduler.votes();
}

EMU_EXPORT void stridewise_sync_warp(unsigned mask) {
  EMU_NOTE_CALLER();
  wait_for_lanes(WarpOp::kSyncWarp, mask);
}

EMU_EXPORT unsigned stridewise_active_mask() {
  EMU_NOTE_CALLER();
  converge(WarpOp::kActiveMask);
  return scheduler.thread().mask;
}

EMU_EXPORT void stridewise_unsupported(const char* what) {
  EMU_NOTE_CALLER();
  scheduler.stop(make_fault(kUnsupported, "it has no %s", what));
}

EMU_EXPORT void stridewise_fence() { checker.has_fenced = true; }
EMU_EXPORT void stridewise_launch_bounds(long max_threads) { Launch::current->require_at_most(max_threads); }

EMU_EXPORT void __wrap___assert_fail(const char* condition) {
  EMU_NOTE_CALLER();
  scheduler.stop(make_fault("trap", "%s fails the assertion %s", scheduler.name(scheduler.now()).text, condition));
}

EMU_EXPORT void* stridewise_local_array(const char* original, const char* name, size_t size, bool initialised) {
  return Launch::current->local_array(original, name, size, initialised);
}

struct ThreadLocalIndex { size_t module, offset; };

EMU_EXPORT void* __wrap___tls_get_addr(const ThreadLocalIndex* index) { return Launch::current->variable(index->offset); }

EMU_EXPORT size_t stridewise_shared_address(const char* pointer) {
  EMU_NOTE_CALLER();
  return SharedAddress::of(pointer);
}

EMU_EXPORT uint16_t stridewise_round_real(double value, int fraction_bits) { return round_real(value, fraction_bits); }
EMU_EXPORT uint16_t stridewise_round_integer(uint64_t magnitude, bool negative, int fraction_bits) {
  return round_integer(magnitude, negative, fraction_bits);
}
EMU_EXPORT float stridewise_widen(uint16_t bits, int fraction_bits) { return widen(bits, fraction_bits); }

}  // namespace emu
