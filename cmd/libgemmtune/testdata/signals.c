// Checks that the library leaves a program's signals alone. The arguments are the database and,
// because the program installs handlers before it loads the library, the library's path.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gemmtune.h"

static void* library;
#define LOADED(name) ((__typeof(&name))dlsym(library, #name))
#define gemmtune_last_error LOADED(gemmtune_last_error)

#include "check.h"
#include "handler.h"

static gemmtune_handle engine, stream, plan;

static gemmtune_status multiply(void) {
  static float a[4 * 4], b[4 * 4], c[4 * 4];
  a[0] = b[0] = 3;
  const gemmtune_operands operands = {BUFFER(a), BUFFER(b), BUFFER(c), .alpha = 1};
  const gemmtune_status status = LOADED(gemmtune_run)(plan, stream, &operands);
  CHECK(status != GEMMTUNE_OK || c[0] == 9);
  return status;
}

static void loading_changes_nothing(const char* path) {
  signal(SIGPIPE, SIG_IGN);
  install_handler(SIGUSR1);
  library = dlopen(path, RTLD_NOW);
  if (!library) exit(1);

  struct sigaction action;
  sigset_t mask;
  CHECK(sigaction(SIGPIPE, NULL, &action) == 0 && action.sa_handler == SIG_IGN);
  CHECK(sigaction(SIGUSR1, NULL, &action) == 0 && !(action.sa_flags & SA_ONSTACK));
  CHECK(pthread_sigmask(SIG_BLOCK, NULL, &mask) == 0 && !sigismember(&mask, SIGUSR1));
}

static void survives_timer(int timer, int number) {
  install_handler(number);
  usleep(20000);  // the library looks for new handlers once in each tick of the clock
  OK(multiply());
  handled = 0;
  setitimer(timer, &(struct itimerval){{.tv_usec = 1000}, {.tv_usec = 1000}}, NULL);
  while (handled < 200 && !failures) OK(multiply());
  setitimer(timer, &(struct itimerval){0}, NULL);
  CHECK(!ran_on_go_stack);
}

// A program that waits for its signals in one thread relies on every other thread blocking them.
static void go_takes_no_signal(void) {
  sigset_t term;
  sigemptyset(&term);
  sigaddset(&term, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &term, NULL);
  kill(getpid(), SIGTERM);
  OK(multiply());
  CHECK(sigwaitinfo(&term, NULL) == SIGTERM);
}

static void survives_timer_in_a_race(void) {
  handled = 0;
  setitimer(ITIMER_REAL, &(struct itimerval){{.tv_usec = 1000}, {.tv_usec = 1000}}, NULL);
  gemmtune_handle raced;
  OK(LOADED(gemmtune_dispatch)(engine, "96x96x96:f32", &raced));
  setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
  CHECK(handled > 0 && !ran_on_go_stack);
}

// The child's race would take minutes, and it is interrupted by a signal that has no handler.
static bool can_be_killed_in_a_race(const char* path) {
  const pid_t child = fork();
  if (child == 0) {
    library = dlopen(path, RTLD_NOW);
    const gemmtune_options options = {sizeof options, "host", ":memory:", "exhaustive"};
    OK(LOADED(gemmtune_open)(&options, &engine));
    setrlimit(RLIMIT_CPU, &(struct rlimit){30, 30});  // this sends SIGKILL, if SIGALRM is blocked
    ualarm(50000, 0);
    LOADED(gemmtune_dispatch)(engine, "2048x2048x4096:f32", &plan);
    exit(0);
  }
  int status;
  waitpid(child, &status, 0);
  return WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM;
}

static void a_forked_child_gets_an_error(void) {
  const pid_t child = fork();
  if (child == 0) {
    FAILS(multiply(), GEMMTUNE_FAILED, "fork");
    FAILS(LOADED(gemmtune_open)(NULL, &engine), GEMMTUNE_FAILED, "fork");
    exit(failures != 0);
  }
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

int main(int argc, char** argv) {
  if (argc != 3) return 1;
  const bool was_killed = can_be_killed_in_a_race(argv[2]);
  loading_changes_nothing(argv[2]);
  CHECK(was_killed);
  const gemmtune_options options = {sizeof options, "host", argv[1], "quick"};
  OK(LOADED(gemmtune_open)(&options, &engine));
  OK(LOADED(gemmtune_borrow_stream)(engine, 0, &stream));
  OK(LOADED(gemmtune_dispatch)(engine, "4x4x4:f32", &plan));

  survives_timer(ITIMER_REAL, SIGALRM);
  survives_timer(ITIMER_PROF, SIGPROF);
  go_takes_no_signal();
  survives_timer_in_a_race();
  a_forked_child_gets_an_error();
  return failures != 0;
}
