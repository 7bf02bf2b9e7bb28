// Runs the threads of a grid one at a time, switching at barriers and warp operations.
#pragma once
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "fault.h"

namespace emu {

constexpr int kWarpSize = 32, kMaxThreads = 1024;

struct Dim3 { unsigned x, y, z; };
union Argument { void* pointer; long integer; double real; };
using KernelEntry = void (*)(const Argument*);

extern "C" {
__attribute__((visibility("default"))) Dim3 emu_thread_index, emu_block_index, emu_block_size, emu_grid_size;
}

// Who made an access, and when. The clock ticks at each new block and each synchronisation.
struct Stamp {
  uint32_t time = 0;  // 0: there was no such access
  uint16_t thread = 0;
  bool atomic = false;
};

struct ThreadName { char text[96]; };

// A stack to run a thread on. A thread that never waits hands it straight to the next, so a kernel
// without barriers uses only one. Switching uses _longjmp, since swapcontext makes a system call.
struct Fiber {
  static constexpr size_t kStackSize = 1 << 20, kGuardSize = 1 << 16;
  int number;
  char* stack;
  jmp_buf start, resume;
};

struct Thread {
  enum State { kReady, kAtBarrier, kAtWarpSync, kConverging, kDone };
  State state;
  Dim3 index;
  Fiber* fiber;
  const void* site;      // the code address at which it waits
  uint32_t mask;         // the lanes it waits for; afterwards, those it met
  int source_lane;       // of a shuffle
  uint64_t offered, received;
};

class Scheduler {
 public:
  // Returns the fault that stopped the grid, if any.
  Fault run(KernelEntry entry, const Argument* arguments, Dim3 grid, Dim3 block) {
    entry_ = entry, arguments_ = arguments, emu_grid_size = grid, emu_block_size = block;
    thread_count_ = block.x * block.y * block.z;
    for (int i = 0; i < thread_count_; ++i) {
      threads_[i].index = unflatten(i, block);
      std::fill_n(met_at_[i], kWarpSize, 0);
    }
    idle_.assign(fibers_.rbegin(), fibers_.rend());
    fault_ = {}, clock_ = 0;
    block_starts_.clear();
    for (uint64_t i = 0; i < uint64_t(grid.x) * grid.y * grid.z && !fault_; ++i) {
      emu_block_index = unflatten(i, grid);
      run_block();
    }
    return fault_;
  }

  bool in_kernel() const { return in_kernel_; }
  Thread& thread() { return threads_[current_]; }
  int lane() const { return current_ % kWarpSize; }
  uint32_t block_start() const { return block_start_; }
  Stamp now(bool atomic = false) const { return {clock_, uint16_t(current_), atomic}; }
  bool on_own_stack(const char* address) { return size_t(address - thread().fiber->stack) < Fiber::kStackSize; }

  // Whether an earlier access is certain to precede what the running thread does now.
  bool happened_before(Stamp access) const {
    if (access.time < block_start_) return access.time == 0;
    if (access.thread == current_ || access.time < last_barrier_) return true;
    return access.thread / kWarpSize == current_ / kWarpSize &&
           access.time < met_at_[current_][access.thread % kWarpSize];
  }

  ThreadName name(Stamp stamp) const {
    auto next_block = std::upper_bound(block_starts_.begin(), block_starts_.end(), stamp.time);
    Dim3 t = threads_[stamp.thread].index, b = unflatten(next_block - block_starts_.begin() - 1, emu_grid_size);
    ThreadName name;
    snprintf(name.text, sizeof name.text, "thread (%u,%u,%u) of block (%u,%u,%u)", t.x, t.y, t.z, b.x, b.y, b.z);
    return name;
  }

  // Suspends the running thread until the others that it waits for have arrived.
  void wait(Thread::State state, const void* site, uint32_t mask = 0) {
    Thread& self = thread();
    self.state = state, self.site = site, self.mask = mask;
    if (!_setjmp(self.fiber->resume)) _longjmp(scheduler_, 1);
  }

  // Abandons the grid, from inside the running thread.
  [[noreturn]] void stop(const Fault& fault) {
    fault_ = fault;
    _longjmp(scheduler_, 1);
  }

  void (*on_thread_exit)() = nullptr;

 private:
  static Dim3 unflatten(uint64_t i, Dim3 size) {
    return {unsigned(i % size.x), unsigned(i / size.x % size.y), unsigned(i / size.x / size.y)};
  }

  void run_block() {
    block_starts_.push_back(block_start_ = last_barrier_ = ++clock_);
    for (int i = 0; i < thread_count_; ++i) threads_[i].state = Thread::kReady, threads_[i].fiber = nullptr;
    do {
      for (int first = 0; first < thread_count_ && !fault_; first += kWarpSize)
        run_warp(first, std::min(kWarpSize, thread_count_ - first));
    } while (!fault_ && release_barrier());
  }

  // Runs a warp until each lane has finished or waits for the whole block.
  void run_warp(int first, int lanes) {
    do {
      for (current_ = first; current_ < first + lanes && !fault_; ++current_)
        if (thread().state == Thread::kReady) resume_thread();
    } while (!fault_ && release_lanes(first, lanes));
  }

  __attribute__((noinline)) void resume_thread() {
    Thread& self = thread();
    bool started = self.fiber != nullptr;
    if (!started && !(self.fiber = take_fiber())) return;
    emu_thread_index = self.index;
    in_kernel_ = true;
    if (!_setjmp(scheduler_)) _longjmp(started ? self.fiber->resume : self.fiber->start, 1);
    in_kernel_ = false;
    if (thread().state == Thread::kDone) idle_.push_back(thread().fiber);
  }

  // Releases one group of lanes that wait for each other. Lanes that have exited hold up nobody.
  bool release_lanes(int first, int lanes) {
    Thread* warp = threads_ + first;
    auto lanes_where = [&](auto holds) {
      uint32_t mask = 0;
      for (int i = 0; i < lanes; ++i) mask |= uint32_t(holds(warp[i])) << i;
      return mask;
    };
    uint32_t live = lanes_where([](Thread& t) { return t.state != Thread::kDone; });
    uint32_t syncing = lanes_where([](Thread& t) { return t.state == Thread::kAtWarpSync; });
    const Thread* earliest = nullptr;
    for (int i = 0; i < lanes; ++i) {
      if (warp[i].state == Thread::kAtWarpSync && !(warp[i].mask & live & ~syncing))
        return meet(first, (warp[i].mask & live) | 1u << i);
      if (warp[i].state == Thread::kConverging && (!earliest || warp[i].site < earliest->site)) earliest = warp + i;
    }
    // Unoptimised code is laid out in source order, so the lanes furthest behind go first.
    return earliest && meet(first, lanes_where([&](Thread& t) {
             return t.state == Thread::kConverging && t.site == earliest->site;
           }));
  }

  bool meet(int first, uint32_t group) {
    ++clock_;
    for (int i = 0; i < kWarpSize; ++i) {
      if (!(group >> i & 1)) continue;
      Thread& member = threads_[first + i];
      member.state = Thread::kReady, member.mask = group;
      member.received = threads_[first + member.source_lane].offered;
      for (int j = 0; j < kWarpSize; ++j)
        if (group >> j & 1) met_at_[first + i][j] = clock_;
    }
    return true;
  }

  // Returns false when the block has finished, or never can.
  bool release_barrier() {
    int leader = -1;
    for (int i = 0; i < thread_count_; ++i) {
      Thread& waiting = threads_[i];
      if (waiting.state == Thread::kDone) continue;
      if (leader < 0) leader = i;
      if (waiting.state == Thread::kAtWarpSync) {
        fault_ = make_fault("divergent barrier", "%s waits for lanes 0x%08x of its warp, which never all arrive",
                            name({clock_, uint16_t(i)}).text, waiting.mask);
        return false;
      }
      if (waiting.site != threads_[leader].site) {
        fault_ = make_fault("divergent barrier", "%s and %s wait at different __syncthreads()",
                            name({clock_, uint16_t(leader)}).text, name({clock_, uint16_t(i)}).text);
        return false;
      }
      waiting.state = Thread::kReady;
    }
    last_barrier_ = ++clock_;
    return leader >= 0;
  }

  Fiber* take_fiber() {
    if (idle_.empty()) return create_fiber();
    Fiber* fiber = idle_.back();
    idle_.pop_back();
    return fiber;
  }

  Fiber* create_fiber() {
    void* stack = mmap(nullptr, Fiber::kStackSize, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED) {
      fault_ = make_fault(kUnsupported, "no address space is left for a thread's stack");
      return nullptr;
    }
    mprotect(stack, Fiber::kGuardSize, PROT_NONE);
    fibers_.push_back(new Fiber{int(fibers_.size()), static_cast<char*>(stack), {}, {}});
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stack, 0, Fiber::kStackSize};
    instance_ = this;
    makecontext(&context, fiber_main, 0);
    if (!_setjmp(scheduler_)) setcontext(&context);
    return fibers_.back();
  }

  // This frame is never left, so `start` stays valid even after a thread was abandoned on top of it.
  static void fiber_main() {
    if (_setjmp(instance_->fibers_.back()->start)) {
      instance_->entry_(instance_->arguments_);
      instance_->on_thread_exit();
      instance_->thread().state = Thread::kDone;
    }
    _longjmp(instance_->scheduler_, 1);
  }

  static inline Scheduler* instance_;
  KernelEntry entry_;
  const Argument* arguments_;
  Thread threads_[kMaxThreads];
  uint32_t met_at_[kMaxThreads][kWarpSize];  // when a thread last synchronised with each lane of its warp
  int thread_count_, current_;
  uint32_t clock_, block_start_, last_barrier_;
  std::vector<uint32_t> block_starts_;
  std::vector<Fiber*> fibers_, idle_;
  jmp_buf scheduler_;
  volatile bool in_kernel_ = false;
  Fault fault_;
};

inline Scheduler scheduler;

}  // namespace emu
