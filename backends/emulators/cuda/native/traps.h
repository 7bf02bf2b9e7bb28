// Handles a hardware trap, and passes on those that are not the emulator's.
#pragma once
#include <signal.h>
#include <ucontext.h>

namespace emu {

// Returns the action that it displaces. The signal is not blocked meanwhile, so the handler may jump out.
inline struct sigaction install_handler(int signal, void (*handler)(int, siginfo_t*, void*)) {
  struct sigaction ours {}, displaced;
  ours.sa_sigaction = handler, ours.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESTART;
  sigaction(signal, &ours, &displaced);
  return displaced;
}

template <int Signal, bool (*Recover)(siginfo_t*, ucontext_t*)> class Trap {
 public:
  // This may be called repeatedly, since others, such as Python's faulthandler, may replace the handler.
  static void arm() {
    struct sigaction found = install_handler(Signal, handle);
    if (found.sa_sigaction != handle) displaced_ = found;
  }

  static void disarm() { sigaction(Signal, &displaced_, nullptr); }

 private:
  static void handle(int, siginfo_t* info, void* context) {
    bool from_hardware = info->si_code > 0;
    if (from_hardware && Recover(info, static_cast<ucontext_t*>(context))) return;
    disarm();
    displaced_ = {};  // the default action, in case that handler passes the signal back
    if (!from_hardware) raise(Signal);  // a trap recurs by itself
  }

  static inline struct sigaction displaced_;
};

}  // namespace emu
