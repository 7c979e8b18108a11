#include "guard.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

// The signals that are blocked wherever Go runs.
static sigset_t blocked_in_go;
static bool is_fork_child;

// Go unblocks these on all of its threads, whatever mask they start with.
static bool go_unblocks(int number) {
  return number == SIGCHLD || number == SIGPROF || number == SIGURG || number == SIGRTMIN;
}

// These are what the program had before Go's runtime started.
static sigset_t programs_mask;
static struct sigaction programs_actions[NSIG];

static void note_fork(void) { is_fork_child = true; }

// The priority puts this before Go's own constructor. Go's threads inherit the mask.
__attribute__((constructor(101))) static void before_go_starts(void) {
  // A fault cannot be put off, and Go preempts its goroutines with SIGURG.
  const int never_blocked[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGURG};
  sigfillset(&blocked_in_go);
  for (size_t i = 0; i < sizeof never_blocked / sizeof *never_blocked; i++) {
    sigdelset(&blocked_in_go, never_blocked[i]);
  }

  pthread_sigmask(SIG_BLOCK, &blocked_in_go, &programs_mask);
  for (int number = 1; number < NSIG; number++) sigaction(number, NULL, &programs_actions[number]);
  pthread_atfork(NULL, NULL, note_fork);
}

// Go's constructor is linked before this one. It takes over SIGPIPE, and moves every handler to a
// small alternate stack. Neither is needed for a signal that Go's threads block, so both are
// undone.
__attribute__((constructor)) static void after_go_starts(void) {
  for (int number = 1; number < NSIG; number++) {
    const struct sigaction* before = &programs_actions[number];
    struct sigaction now;
    if (sigismember(&blocked_in_go, number) != 1 || go_unblocks(number) ||
        sigaction(number, NULL, &now) != 0) {
      continue;
    }
    const bool moved = now.sa_handler == before->sa_handler && now.sa_flags != before->sa_flags;
    if (moved || number == SIGPIPE) sigaction(number, before, NULL);
  }
  pthread_sigmask(SIG_SETMASK, &programs_mask, NULL);
}

static bool has_handler(const struct sigaction* action) {
  return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

// Moves the handlers that Go's threads can still run to the alternate stack. The program may
// install one at any time, so this looks again once in each tick of the coarse clock.
static void keep_handlers_off_go_stacks(void) {
  static _Atomic long last_tick;
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  if (atomic_load_explicit(&last_tick, memory_order_relaxed) == now.tv_nsec) return;
  atomic_store_explicit(&last_tick, now.tv_nsec, memory_order_relaxed);

  for (int number = 1; number < NSIG; number++) {
    struct sigaction action;
    if (!go_unblocks(number) || sigaction(number, NULL, &action) != 0) continue;
    if (has_handler(&action) && !(action.sa_flags & SA_ONSTACK)) {
      action.sa_flags |= SA_ONSTACK;
      sigaction(number, &action, NULL);
    }
  }
}

static gemmtune_status call_with_blocked(const sigset_t* blocked, guarded_function function,
                                         void* arguments) {
  if (is_fork_child) {
    static const char text[] = "gemmtune cannot be used after a fork, unless the child calls exec";
    gemmtune_set_error(text, sizeof text - 1);
    return GEMMTUNE_FAILED;
  }
  keep_handlers_off_go_stacks();

  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, blocked, &mask);
  const gemmtune_status status = function(arguments);
  pthread_sigmask(SIG_SETMASK, &mask, NULL);
  return status;
}

gemmtune_status gemmtune_guard_brief(guarded_function function, void* arguments) {
  return call_with_blocked(&blocked_in_go, function, arguments);
}

// The function must run on the calling thread. That may be in a library's constructor, and so hold
// the loader's lock, which another thread would wait for as soon as it loaded the driver.
gemmtune_status gemmtune_guard_lengthy(guarded_function function, void* arguments) {
  sigset_t handled = blocked_in_go;
  for (int number = 1; number < NSIG; number++) {
    struct sigaction action;
    if (sigaction(number, NULL, &action) == 0 && !has_handler(&action)) sigdelset(&handled, number);
  }
  return call_with_blocked(&handled, function, arguments);
}
