// The emulator's runtime, as one library: what kernels call, and what Python and other hosts call.
#include <mutex>

#include "memory_calls.h"
#include "traps.h"

namespace emu {
namespace {

std::mutex mutex;
pthread_t launching_thread;

bool is_kernel_running() { return scheduler.in_kernel() && pthread_equal(pthread_self(), launching_thread); }

// Notes where the signal stopped the kernel. Returns false if that was in the runtime, not in its own code.
bool locate([[maybe_unused]] const ucontext_t* context) {
#ifdef __x86_64__
  auto code = reinterpret_cast<const void*>(context->uc_mcontext.gregs[REG_RIP]);
#else
  auto code = reinterpret_cast<const void*>(context->uc_mcontext.pc);
#endif
  if (!scheduler.library().contains(code)) return false;
  // The frame pointer may not be set up yet, so the caller of a helper cannot be looked for.
  static void* const no_frame[2] = {};
  if (Site site = scheduler.library().site(code, no_frame)) scheduler.thread().site = site;
  return true;
}

// Steps over a div or idiv by zero, which stops an x86 processor. The result is unspecified, as on a GPU.
bool skip_division(siginfo_t*, [[maybe_unused]] ucontext_t* context) {
#ifdef __x86_64__
  if (!is_kernel_running()) return false;
  greg_t* registers = context->uc_mcontext.gregs;
  auto code = reinterpret_cast<const uint8_t*>(registers[REG_RIP]);
  while (*code == 0x66 || (*code & 0xf0) == 0x40) ++code;  // operand-size and REX prefixes
  if ((*code & 0xfe) != 0xf6) return false;
  int mode = code[1] >> 6, base = code[1] & 7;
  code += 2;
  if (mode != 3 && base == 4) base = *code++ & 7;  // a scale-index-base byte
  code += mode == 1 ? 1 : mode == 2 || (mode == 0 && base == 5) ? 4 : 0;
  registers[REG_RIP] = reinterpret_cast<greg_t>(code);
  registers[REG_RAX] = registers[REG_RDX] = -1;
  return true;
#else
  return false;
#endif
}

// Turns a crash that no check foresaw into a fault of the kernel.
bool stop_at_crash(siginfo_t* info, ucontext_t* context) {
  if (!is_kernel_running()) return false;
  locate(context);
  ThreadName name = scheduler.name(scheduler.now());
  if (info->si_signo == SIGILL) scheduler.stop(make_fault("trap", "%s traps", name.text));
  if (size_t(static_cast<char*>(info->si_addr) - scheduler.thread().fiber->stack) < Fiber::kGuardSize)
    scheduler.stop(make_fault("stack overflow", "%s needs more stack than a GPU has", name.text));
  scheduler.stop(make_fault("illegal address", "%s uses an address outside every array", name.text));
}

// The runtime itself may hold a lock, so only the kernel's own code is abandoned at once.
void stop_if_interrupted(int, siginfo_t*, void* context) {
  if (scheduler.interrupted && is_kernel_running() && locate(static_cast<ucontext_t*>(context)))
    scheduler.stop(scheduler.interruption());
}

// Handles the signals of a running kernel for as long as it lives, on a stack that the kernel cannot use up.
class KernelTraps {
 public:
  KernelTraps() {
    static char memory[1 << 18];
    stack_t ours{memory, 0, sizeof memory};
    sigaltstack(&ours, &stack_);
    Trap<SIGFPE, skip_division>::arm(), Trap<SIGILL, stop_at_crash>::arm();
    Trap<SIGSEGV, stop_at_crash>::arm(), Trap<SIGBUS, stop_at_crash>::arm();
    interrupt_ = install_handler(SIGURG, stop_if_interrupted);
  }

  ~KernelTraps() {
    sigaction(SIGURG, &interrupt_, nullptr);
    Trap<SIGFPE, skip_division>::disarm(), Trap<SIGILL, stop_at_crash>::disarm();
    Trap<SIGSEGV, stop_at_crash>::disarm(), Trap<SIGBUS, stop_at_crash>::disarm();
    sigaltstack(&stack_, nullptr);
  }

 private:
  stack_t stack_;
  struct sigaction interrupt_;
};

}  // namespace

EMU_EXPORT bool stridewise_start() {
  scheduler.on_thread_exit = [] { checker.finish_store(); };
  return arrays.reserve();
}

EMU_EXPORT Library* stridewise_load(const char* path, const char** error) {
  Library* library = Library::load(path);
  *error = dlerror();
  return library;
}

EMU_EXPORT void stridewise_unload(Library* library) { delete library; }
EMU_EXPORT const Kernel* stridewise_kernel(Library* library, int number) { return library->kernels() + number; }

EMU_EXPORT void stridewise_launch(Library* library, const Kernel* kernel, const LaunchSizes* sizes,
                                  void* const* values, DeviceMemory* memory, Fault* fault) try {
  std::lock_guard lock(mutex);
  launching_thread = pthread_self(), scheduler.interrupted = false;
  KernelTraps traps;
  *fault = Launch(*library, *kernel, *sizes, values, *memory).execute();
  // A fence and an atomic can order two threads, which the emulator does not follow.
  if (*fault && checker.has_fenced && !strcmp(fault->kind, "data race"))
    *fault = make_fault(kUnsupported, "it cannot tell whether __threadfence orders this: %s", fault->detail);
} catch (const std::bad_alloc&) {
  *fault = make_fault(kUnsupported, "there is too little memory for these arrays");
}

// A part of the host's memory that stands for one allocation on the device.
struct HostBuffer {
  char *device_address, *data;
  size_t size;
  bool writable;
};

// Copies the buffers to a device, launches the kernel there, and copies back those that it changed.
EMU_EXPORT void stridewise_launch_on_host(Library* library, const Kernel* kernel, const LaunchSizes* sizes,
                                          void* const* values, const HostBuffer* buffers, size_t count,
                                          Fault* fault) try {
  DeviceMemory memory;
  for (size_t i = 0; i < count; ++i) memory.upload(buffers[i].device_address, buffers[i].data, buffers[i].size);
  stridewise_launch(library, kernel, sizes, values, &memory, fault);
  auto result = [&](size_t i) { return memory.find(buffers[i].device_address)->contents.bytes.data(); };
  auto changed = [&](size_t i) { return buffers[i].size && memcmp(buffers[i].data, result(i), buffers[i].size); };
  for (size_t i = 0; i < count; ++i)
    if (!buffers[i].writable && changed(i)) *fault = make_fault("read-only", "%zu", i);
  for (size_t i = 0; i < count && !*fault; ++i)
    if (changed(i)) memcpy(buffers[i].data, result(i), buffers[i].size);
} catch (const std::bad_alloc&) {
  *fault = make_fault(kUnsupported, "there is too little memory for these arrays");
}

// The next two are for another thread, which watches a launch.
EMU_EXPORT uint64_t stridewise_blocks_run() { return scheduler.blocks_run(); }

// Asks the running launch to stop. It may have to be called several times.
EMU_EXPORT void stridewise_interrupt() {
  if (!scheduler.in_kernel()) return;
  scheduler.interrupted = true;
  pthread_kill(launching_thread, SIGURG);
}

}  // namespace emu
