// Runs the threads of a grid one at a time, switching at barriers and warp operations.
#pragma once
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdint>
#include <unordered_set>
#include <vector>

#include "library.h"

namespace emu {

struct Dim3 { unsigned x, y, z; };

extern "C" {
__attribute__((visibility("default"))) Dim3 stridewise_thread_index, stridewise_block_index,
    stridewise_block_size, stridewise_grid_size;
}

// Who made an access, when and where. The clock ticks at each new block and each synchronisation.
// The fields are packed, since each element of an array has five stamps.
struct Stamp {
  uint32_t time;  // 0: there was no such access
  uint32_t thread : 10, atomic : 1, site : kSiteBits;

  Stamp(uint32_t time = 0, int thread = 0, bool atomic = false, Site site = 0)
      : time(time), thread(thread), atomic(atomic), site(site) {}
};

struct ThreadName { char text[96]; };

// Threads switch with g++'s own setjmp and longjmp: swapcontext makes a system call, and libc's
// longjmp costs more than the little that a thread does between two shuffles.
using JumpTarget = void* [5];

// This is never inlined, since g++ forbids __builtin_longjmp and __builtin_setjmp in one function.
[[noreturn]] __attribute__((noinline)) inline void jump_to(JumpTarget target) { __builtin_longjmp(target, 1); }

// A stack to run a thread on. A thread that never waits hands it straight to the next, so a kernel
// without barriers uses only one.
struct Fiber {
  static constexpr size_t kStackSize = 1 << 20, kGuardSize = 1 << 16;
  int number;
  char *stack, *top;
  JumpTarget start, resume;
};

// The operations at which the lanes of a warp wait for each other.
// The four shuffles come first, numbered as emu_shuffle_mode.
enum class WarpOp { kShuffle, kShuffleUp, kShuffleDown, kShuffleXor, kBallot, kSyncWarp, kActiveMask, kVolatileAccess };

// CUDA promises only that __syncwarp orders memory, but TVM relies on volatile accesses doing so too.
inline bool orders_memory(WarpOp op) { return op == WarpOp::kSyncWarp || op == WarpOp::kVolatileAccess; }

struct Thread {
  // kAtWarpSync waits for the lanes that its mask names, kConverging for any that reach the same site.
  enum State { kReady, kAtBarrier, kAtWarpSync, kConverging, kDone };
  State state;
  Dim3 index;
  Fiber* fiber;
  Site site;             // of its latest call to the runtime
  uint64_t barrier;      // the calls that led to its __syncthreads()
  WarpOp op;
  uint32_t mask;         // the lanes it waits for; afterwards, those it met
  int source_lane;       // of a shuffle
  uint64_t offered, received;  // in a shuffle or a vote
};

class Scheduler {
 public:
  // Runs the `chosen` blocks, or all if there are none. Returns the fault that stopped the grid, if any.
  Fault run(const Library& library, const Kernel& kernel, void* const* values, Dim3 grid, Dim3 block,
            const std::vector<uint64_t>& chosen) {
    library_ = &library, kernel_ = &kernel, values_ = values, stridewise_grid_size = grid, stridewise_block_size = block;
    thread_count_ = block.x * block.y * block.z;
    for (int i = 0; i < thread_count_; ++i) {
      threads_[i].index = unflatten(i, block);
      std::fill_n(met_at_[i], kWarpSize, 0);
    }
    std::fill_n(warp_met_at_, kMaxThreads / kWarpSize, 0);
    idle_.assign(fibers_.rbegin(), fibers_.rend());
    fault_ = {}, clock_ = 0;
    block_starts_.clear();
    distinct_blocks_.clear();
    std::unordered_set<uint64_t> paths;
    uint64_t count = chosen.empty() ? uint64_t(grid.x) * grid.y * grid.z : chosen.size();
    for (uint64_t i = 0; i < count && !fault_; ++i) {
      uint64_t number = chosen.empty() ? i : chosen[i];
      stridewise_block_index = unflatten(number, grid), path_ = 0;
      run_block();
      if (paths.insert(path_).second) distinct_blocks_.push_back(number);
    }
    return fault_;
  }

  // Adds something that the running thread does to a hash of its block's path through the kernel.
  void extend_path(uint64_t step) { path_ = (path_ ^ path_ >> 29 ^ step << 10 ^ current_) * 0x9e3779b97f4a7c15 + 1; }
  // Returns the first block that took each path through the kernel in the last run.
  const std::vector<uint64_t>& distinct_blocks() const { return distinct_blocks_; }

  // Notes the site from which the running thread has called the runtime, given the frame of that call.
  void note_caller(void* frame_address) {
    auto frame = static_cast<void* const*>(frame_address);
    thread().site = library_->site(static_cast<char*>(frame[1]) - 1, static_cast<void* const*>(frame[0]));
  }

  const Library& library() const { return *library_; }
  bool in_kernel() const { return in_kernel_; }
  Thread& thread() { return threads_[current_]; }
  int lane() const { return current_ % kWarpSize; }
  uint32_t block_start() const { return block_start_; }
  uint64_t blocks_run() const { return blocks_run_; }  // by this process, the present one included
  Stamp now(bool atomic = false) const { return {clock_, current_, atomic, threads_[current_].site}; }
  bool on_own_stack(const char* address) { return size_t(address - thread().fiber->stack) < Fiber::kStackSize; }

  // Whether an earlier access is certain to precede what the running thread does now.
  bool happened_before(Stamp access) const {
    if (access.time < block_start_) return access.time == 0;
    if (access.thread == current_ || access.time < last_barrier_) return true;
    return access.thread / kWarpSize == current_ / kWarpSize &&
           access.time < std::max(met_at_[current_][access.thread % kWarpSize], warp_met_at_[current_ / kWarpSize]);
  }

  // Whether an access is by the running warp, since the last barrier. No other warp has run since such a one.
  bool in_this_turn(Stamp access) const {
    return access.time >= last_barrier_ && access.thread / kWarpSize == current_ / kWarpSize;
  }
  int votes() const { return votes_; }  // how many threads came to the last barrier with a true predicate
  uint64_t turns() const { return turns_; }

  ThreadName name(Stamp stamp) const {
    auto next_block = std::upper_bound(block_starts_.begin(), block_starts_.end(), stamp.time);
    Dim3 t = threads_[stamp.thread].index, b = unflatten(next_block - block_starts_.begin() - 1, stridewise_grid_size);
    ThreadName name;
    snprintf(name.text, sizeof name.text, "thread (%u,%u,%u) of block (%u,%u,%u)", t.x, t.y, t.z, b.x, b.y, b.z);
    return name;
  }

  // Suspends the running thread until the others that it waits for have arrived.
  void wait(Thread::State state, uint32_t mask = 0) {
    Thread& self = thread();
    self.state = state, self.mask = mask;
    if (!__builtin_setjmp(self.fiber->resume)) jump_to(scheduler_);
  }

  // Abandons the grid, from inside the running thread.
  [[noreturn]] void stop(const Fault& fault) {
    fault_ = fault;
    if (!fault_.site) fault_.site = thread().site;
    jump_to(scheduler_);
  }

  // Calls a function that allocates, from inside the running thread, which no exception can leave.
  template <class Function> void allocate(Function function) {
    try {
      return function();
    } catch (const std::bad_alloc&) {
    }
    stop(make_fault(kUnsupported, "there is too little memory to follow the accesses to these arrays"));
  }

  Fault interruption() const {
    Fault fault = make_fault("timeout", "%s", name(now()).text);
    fault.site = threads_[current_].site;
    return fault;
  }

  void (*on_thread_exit)() = nullptr;
  volatile bool interrupted = false;  // set by another thread of the host

 private:
  static Dim3 unflatten(uint64_t i, Dim3 size) {
    return {unsigned(i % size.x), unsigned(i / size.x % size.y), unsigned(i / size.x / size.y)};
  }

  void run_block() {
    block_starts_.push_back(block_start_ = last_barrier_ = ++clock_);
    barrier_site_ = 0, ++blocks_run_;
    for (int i = 0; i < thread_count_; ++i)
      threads_[i].state = Thread::kReady, threads_[i].fiber = nullptr, threads_[i].site = 0;
    do {
      for (int first = 0; first < thread_count_ && !fault_; first += kWarpSize)
        run_warp(first, std::min(kWarpSize, thread_count_ - first));
    } while (!fault_ && release_barrier());
  }

  // Runs a warp until each lane has finished or waits for the whole block.
  void run_warp(int first, int lanes) {
    ++turns_;
    do {
      if (clock_ >> 31) fault_ = make_fault(kUnsupported, "the launch has too many blocks and barriers");
      for (current_ = first; current_ < first + lanes && !fault_; ++current_)
        if (thread().state == Thread::kReady) resume_thread();
    } while (!fault_ && release_lanes(first, lanes));
  }

  __attribute__((noinline)) void resume_thread() {
    Thread& self = thread();
    bool started = self.fiber != nullptr;
    if (!started && !(self.fiber = take_fiber())) return;
    stridewise_thread_index = self.index;
    in_kernel_ = true;
    if (!__builtin_setjmp(scheduler_)) jump_to(started ? self.fiber->resume : self.fiber->start);
    in_kernel_ = false;
    if (interrupted && !fault_) fault_ = interruption();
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
    const Thread* earliest = nullptr;
    for (int i = 0; i < lanes; ++i) {
      if (warp[i].state == Thread::kAtWarpSync) {
        uint32_t named = warp[i].mask & live;
        if (!(named & ~lanes_where([&](Thread& t) { return make_same_call(t, warp[i]); })))
          return meet(first, named, warp[i].op);
      }
      if (warp[i].state == Thread::kConverging && (!earliest || progress(warp[i]) < progress(*earliest)))
        earliest = warp + i;
    }
    // The lanes furthest behind go first, so that they catch up with the others.
    if (!earliest) return false;
    auto at_same_site = [&](Thread& t) { return t.state == Thread::kConverging && t.site == earliest->site; };
    return meet(first, lanes_where(at_same_site), earliest->op);
  }

  // Lanes meet only if they call the same intrinsic with the same mask.
  static bool make_same_call(const Thread& a, const Thread& b) {
    return a.state == b.state && a.op == b.op && a.mask == b.mask;
  }

  // How far a thread has come since the last barrier, going by its code address: unoptimised code is laid
  // out in source order. An address before that barrier is reached only in the next turn of a loop, so the
  // unsigned difference wraps around and rightly counts as furthest.
  Site progress(const Thread& waiting) const { return waiting.site - barrier_site_; }

  bool meet(int first, uint32_t group, WarpOp op) {
    ++clock_;
    Thread* warp = threads_ + first;
    uint32_t votes = 0;
    if (op == WarpOp::kBallot)
      for (int i = 0; i < kWarpSize; ++i) votes |= uint32_t(group >> i & 1 && warp[i].offered) << i;
    for (uint32_t rest = group; rest; rest &= rest - 1) {
      Thread& member = warp[__builtin_ctz(rest)];
      member.state = Thread::kReady, member.mask = group;
      member.received = op == WarpOp::kBallot ? votes : warp[member.source_lane].offered;
    }
    if (orders_memory(op)) order_lanes(first, group);
    return true;
  }

  // Each lane of the group now comes after the others, and after all that any of them came after.
  void order_lanes(int first, uint32_t group) {
    if (group == ~0u) {
      warp_met_at_[first / kWarpSize] = clock_;
      return;
    }
    uint32_t known[kWarpSize];
    for (int j = 0; j < kWarpSize; ++j) known[j] = group >> j & 1 ? clock_ : 0;
    for (uint32_t rest = group; rest; rest &= rest - 1)
      for (int j = 0; j < kWarpSize; ++j) known[j] = std::max(known[j], met_at_[first + __builtin_ctz(rest)][j]);
    for (uint32_t rest = group; rest; rest &= rest - 1) memcpy(met_at_[first + __builtin_ctz(rest)], known, sizeof known);
  }

  // Lets the threads pass the barrier at which they wait. Returns false if the block has ended or is stuck.
  bool release_barrier() {
    int leader = -1;
    votes_ = 0;
    for (int i = 0; i < thread_count_; ++i) {
      Thread& waiting = threads_[i];
      if (waiting.state == Thread::kDone) continue;
      if (leader < 0) leader = i;
      if (waiting.state == Thread::kAtWarpSync) {
        fault_ = make_fault("divergent barrier",
                            "%s waits for lanes 0x%08x of its warp, which never all make the same call with that mask",
                            name({clock_, i}).text, waiting.mask);
        fault_.site = waiting.site;
        return false;
      }
      if (waiting.barrier != threads_[leader].barrier) {
        fault_ = make_fault("divergent barrier", "%s and %s wait at different __syncthreads()",
                            name({clock_, leader}).text, name({clock_, i}).text);
        fault_.site = threads_[leader].site, fault_.other_site = waiting.site;
        return false;
      }
      waiting.state = Thread::kReady, barrier_site_ = waiting.site, votes_ += waiting.offered;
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
    char* stack = allocate_stack();
    if (!stack) {
      fault_ = make_fault(kUnsupported, "no address space is left for a thread's stack");
      return nullptr;
    }
    // The stack sizes differ, or the tops of all stacks would compete for the same few cache sets.
    size_t size = Fiber::kStackSize - fibers_.size() % 251 * 320;
    fibers_.push_back(new Fiber{int(fibers_.size()), stack, stack + size, {}, {}});
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stack, 0, size};
    instance_ = this;
    makecontext(&context, fiber_main, 0);
    if (!__builtin_setjmp(scheduler_)) setcontext(&context);
    return fibers_.back();
  }

  // Where address space allows, the stacks lie amid so much of it that no 32-bit index leads from a
  // variable on one of them, which is not checked, into the host's memory.
  char* allocate_stack() const {
    constexpr size_t kMargin = size_t(32) << 30;
    auto reserve = [](size_t size) {
      void* start = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
      return start == MAP_FAILED ? nullptr : static_cast<char*>(start);
    };
    static char* const region = reserve(2 * kMargin);
    char* stack = region ? region + kMargin + fibers_.size() * Fiber::kStackSize : reserve(Fiber::kStackSize);
    size_t usable = Fiber::kStackSize - Fiber::kGuardSize;
    return stack && !mprotect(stack + Fiber::kGuardSize, usable, PROT_READ | PROT_WRITE) ? stack : nullptr;
  }

  // This frame is never left, so `start` stays valid even after a thread was abandoned on top of it.
  static void fiber_main() {
    if (__builtin_setjmp(instance_->fibers_.back()->start)) {
      instance_->kernel_->entry(instance_->values_);
      instance_->on_thread_exit();
      instance_->thread().state = Thread::kDone;
    }
    jump_to(instance_->scheduler_);
  }

  static inline Scheduler* instance_;
  const Library* library_;
  const Kernel* kernel_;
  void* const* values_;
  Thread threads_[kMaxThreads];
  uint32_t met_at_[kMaxThreads][kWarpSize];  // when a thread last synchronised with each lane of its warp
  uint32_t warp_met_at_[kMaxThreads / kWarpSize];  // and when a whole warp did, which is quicker to note
  int thread_count_, current_, votes_;
  uint32_t clock_, block_start_, last_barrier_;
  Site barrier_site_;
  std::vector<uint32_t> block_starts_;
  uint64_t path_, blocks_run_ = 0, turns_ = 0;
  std::vector<uint64_t> distinct_blocks_;
  std::vector<Fiber*> fibers_, idle_;
  JumpTarget scheduler_;
  volatile bool in_kernel_ = false;
  Fault fault_;
};

inline Scheduler scheduler;

}  // namespace emu
