// What compiled kernels call to wait for each other, to get their arrays and to round. cuda_*.h declare these
// functions. Those that go with an access to memory are in memory_calls.h.
#pragma once
#include "async_copies.h"
#include "float16.h"
#include "launch.h"

#define EMU_EXPORT extern "C" __attribute__((visibility("default")))

namespace emu {

inline void wait(Thread::State state, const void* site, uint32_t mask = 0) {
  checker.finish_store();
  scheduler.wait(state, site, mask);
}

inline void converge(WarpOp op, const void* site) {
  scheduler.thread().op = op;
  wait(Thread::kConverging, site);
}

inline void wait_for_lanes(WarpOp op, uint32_t mask) {
  if (!(mask >> scheduler.lane() & 1))
    scheduler.stop(make_fault("divergent barrier", "%s is lane %d of its warp, which its own mask 0x%08x leaves out",
                              scheduler.name(scheduler.now()).text, scheduler.lane(), mask));
  scheduler.thread().op = op;
  wait(Thread::kAtWarpSync, nullptr, mask);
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
  fault.line = self.line;
}

EMU_EXPORT void stridewise_at_line(int line) { scheduler.thread().line = line; }

EMU_EXPORT void stridewise_sync_threads() { wait(Thread::kAtBarrier, __builtin_return_address(0)); }
EMU_EXPORT void stridewise_sync_warp(unsigned mask) { wait_for_lanes(WarpOp::kSyncWarp, mask); }

EMU_EXPORT unsigned stridewise_active_mask() {
  converge(WarpOp::kActiveMask, __builtin_return_address(0));
  return scheduler.thread().mask;
}

EMU_EXPORT void* stridewise_local_array(int number, const char* name, size_t size) {
  return Launch::current->local_array(number, name, size);
}
EMU_EXPORT void* stridewise_shared_array(int number, const char* name, size_t size) {
  return Launch::current->shared_array(number, name, size);
}
EMU_EXPORT void* stridewise_dynamic_shared_array(const char* name) {
  return Launch::current->dynamic_shared_array(name);
}
EMU_EXPORT size_t stridewise_shared_address(const char* pointer) { return SharedAddress::of(pointer); }

EMU_EXPORT uint16_t stridewise_round_real(double value, int fraction_bits) { return round_real(value, fraction_bits); }
EMU_EXPORT uint16_t stridewise_round_integer(uint64_t magnitude, bool negative, int fraction_bits) {
  return round_integer(magnitude, negative, fraction_bits);
}
EMU_EXPORT float stridewise_widen(uint16_t bits, int fraction_bits) { return widen(bits, fraction_bits); }
EMU_EXPORT void __wrap___tsan_init() {}

}  // namespace emu
