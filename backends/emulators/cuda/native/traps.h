// Survives the two hardware traps that a module can cause: host code that touches device memory,
// and integer division by zero, which stops an x86 processor but not a GPU.
#pragma once
#include <signal.h>
#include <ucontext.h>

#include "scheduler.h"

namespace emu {

// Handles one signal, and passes on what is not the emulator's to the handler that it displaced.
template <int Signal, bool (*Recover)(siginfo_t*, ucontext_t*)> class Trap {
 public:
  // Installs the handler. It is called repeatedly, since others, such as Python's faulthandler, may replace it.
  static void arm() {
    struct sigaction ours {}, found;
    ours.sa_sigaction = handle, ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(Signal, &ours, &found);
    if (found.sa_sigaction != handle) displaced_ = found;
  }

 private:
  static void handle(int, siginfo_t* info, void* context) {
    bool from_hardware = info->si_code > 0;
    if (from_hardware && Recover(info, static_cast<ucontext_t*>(context))) return;
    sigaction(Signal, &displaced_, nullptr);
    displaced_ = {};  // the default action, in case that handler passes the signal back
    if (!from_hardware) raise(Signal);  // a trap recurs by itself
  }

  static inline struct sigaction displaced_;
};

// Steps over the div or idiv. Its result is unspecified, as on a GPU.
inline bool skip_division(siginfo_t*, [[maybe_unused]] ucontext_t* context) {
#ifdef __x86_64__
  if (!scheduler.in_kernel()) return false;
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

}  // namespace emu
