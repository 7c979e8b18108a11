// A signal handler that needs more stack than a goroutine has, and does not ask for SA_ONSTACK.
// An overrun need not crash at once, so the handler also notes where it ran.
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

static _Atomic int handled;
static _Atomic bool ran_on_go_stack;
static uintptr_t programs_stack;

static void use_much_stack(int number) {
  volatile char space[8192];
  for (size_t i = 0; i < sizeof space; i++) space[i] = number;

  stack_t alternate;
  sigaltstack(NULL, &alternate);
  const uintptr_t megabyte = 1 << 20;
  const bool near_program = (uintptr_t)space + megabyte - programs_stack < 2 * megabyte;
  if (!near_program && !(alternate.ss_flags & SS_ONSTACK)) ran_on_go_stack = true;
  handled++;
}

// The program must have only one thread of its own.
static void install_handler(int number) {
  const struct sigaction action = {.sa_handler = use_much_stack, .sa_flags = SA_RESTART};
  programs_stack = (uintptr_t)&action;
  sigaction(number, &action, NULL);
}
