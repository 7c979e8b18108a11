// Ways in which a program may use the stand-in cuBLAS. The arguments name the scenarios to run.
// It can also be built as a library, for plugins.c.
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "client.h"

enum { M = 7, N = 5, K = 9 };

static const float one = 1, zero = 0;

static void* new_handle(void) {
  void* handle;
  OK(cublasCreate_v2(&handle));
  return handle;
}

// Multiplies matrices of ones, and checks the result unless the call fails.
static int try_ones(void* handle, int n) {
  float a[M * K], b[K * n], c[M * n];
  for (int i = 0; i < M * K; i++) a[i] = 1;
  for (int i = 0; i < K * n; i++) b[i] = 1;
  for (int i = 0; i < M * n; i++) c[i] = NAN;
  const int status = cublasSgemm_v2(handle, OP_N, OP_N, M, n, K, &one, a, M, b, K, &zero, c, M);
  for (int i = 0; i < M * n && status == STATUS_SUCCESS; i++) REQUIRE(c[i] == K);
  return status;
}

static void ones(void) { OK(try_ones(new_handle(), N)); }

static void refused(void) { REQUIRE(try_ones(new_handle(), N) == STATUS_NOT_SUPPORTED); }

// Calls cublasLtMatmul with a bias that starts two bytes past an aligned address. Unless the
// attribute is negative, it is set to 1.
static void matmul_with(int attribute) {
  _Alignas(256) uint16_t a[M * K], b[K * N], d[M * N], bias[1 + M];
  for (int i = 0; i < M * K; i++) store(R_16BF, a, i, 1);
  for (int i = 0; i < K * N; i++) store(R_16BF, b, i, 1);
  for (int i = 0; i <= M; i++) store(R_16BF, bias, i, i);
  const matrix out = column_major(d, R_16BF, OP_N, M, N, M, 0);
  const product p = {column_major(a, R_16BF, OP_N, M, K, M, 0),
                     column_major(b, R_16BF, OP_N, K, N, K, 0),
                     out,
                     out,
                     .batch = 1,
                     .epilogue = EPILOGUE_BIAS,
                     .bias = bias + 1};

  void* desc = new_desc(&p, COMPUTE_32F);
  if (attribute >= 0) OK(cublasLtMatmulDescSetAttribute(desc, attribute, &(int32_t){1}, 4));
  OK(call_matmul(NULL, desc, &p, &one, &zero, NULL));
  for (int i = 0; i < M * N; i++) REQUIRE(load(R_16BF, d, i) == K + 1 + i % M);
}

static void misaligned_bias(void) { matmul_with(-1); }

// Makes one call in each of the ways that must go to cuBLAS, even though the shape has a decision.
static void unsupported(void) {
  void* handles[] = {new_handle(), new_handle(), new_handle(), new_handle()};
  OK(cublasSetMathMode(handles[0], 2));  // pedantic
  OK(cublasSetPointerMode_v2(handles[1], 1));
  OK(cublasSetSmCountTarget(handles[2], 8));
  OK(cublasSetStream_v2(handles[3], (void*)2));  // the per-thread default stream
  for (int i = 0; i < 4; i++) OK(try_ones(handles[i], N));
  matmul_with(15);  // the number of SMs
  matmul_with(45);

  const double x = 3, alpha = 1, beta = 0;
  double y = 0;
  OK(cublasGemmEx(new_handle(), OP_N, OP_N, 1, 1, 1, &alpha, &x, R_64F, 1, &x, R_64F, 1, &beta, &y,
                  R_64F, 1, 70, GEMM_DEFAULT));
  REQUIRE(y == 9);

  // The real library's errors reach the program.
  float f = 0;
  REQUIRE(try_ones(NULL, N) == STATUS_NOT_INITIALIZED);
  REQUIRE(cublasSgemm_v2(new_handle(), OP_N, OP_N, 1, 1, 1, &one, &f, 0, &f, 1, &zero, &f, 1) == 7);
}

// Makes a call whose output lies in the gaps of A, which cuBLAS allows and gemmtune does not.
static void interleaved(void) {
  float a_and_c[2 * M * K], b[K * N];
  for (int i = 0; i < 2 * M * K; i++) a_and_c[i] = 1;
  for (int i = 0; i < K * N; i++) b[i] = 1;
  OK(cublasSgemm_v2(new_handle(), OP_N, OP_N, M, N, K, &one, a_and_c, 2 * M, b, K, &one,
                    a_and_c + M, 2 * M));
  REQUIRE(a_and_c[0] == 1 && a_and_c[M] == K + 1);
}

// Adds a C of twos that starts some elements past D, and checks the result unless they overlap.
static void add_residual(int distance, int ld, int type) {
  float a[M * K], b[K * N], d[4 * M * N], *c = d + distance;
  for (int i = 0; i < M * K; i++) a[i] = 1;
  for (int i = 0; i < K * N; i++) b[i] = 1;
  for (int i = 0; i < M * N; i++) d[i] = NAN;
  for (int i = 0; i < ld * N; i++) store(type, c, i, 2);
  const product p = {column_major(a, R_32F, OP_N, M, K, M, 0),
                     column_major(b, R_32F, OP_N, K, N, K, 0),
                     column_major(c, type, OP_N, M, N, ld, 0),
                     column_major(d, R_32F, OP_N, M, N, M, 0),
                     .batch = 1,
                     .epilogue = EPILOGUE_DEFAULT};
  OK(call_matmul(NULL, new_desc(&p, COMPUTE_32F), &p, &one, &one, NULL));
  if (distance < M * N) return;
  for (int i = 0; i < M * N; i++) REQUIRE(d[i] == K + 2 && load(type, c, i) == 2);
}

static void residual(void) { add_residual(M * N, M, R_32F); }

static void odd_residuals(void) {
  add_residual(M * N, M + 1, R_32F);
  add_residual(M * N, M, R_16BF);
  add_residual(M * N - 1, M, R_32F);
}

static bool has_line(const char* path, const char* text) {
  FILE* file = fopen(path, "r");
  char line[4096];
  bool found = false;
  while (fgets(line, sizeof line, file)) found = found || strstr(line, text);
  fclose(file);
  return found;
}

static void untouched(void) {
  new_handle();
  REQUIRE(has_line("/proc/self/maps", "libgemmtune_preload.so"));
  REQUIRE(!has_line("/proc/self/maps", "libgemmtune.so"));
  REQUIRE(has_line("/proc/self/status", "Threads:\t1\n"));
}

static void fork_and_multiply(void) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    ones();
    exit(0);
  }
  int status;
  REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

static void* multiply_often(void* unused) {
  void* handle = new_handle();
  for (int i = 0; i < 100; i++) OK(try_ones(handle, 1 + i % N));
  return unused;
}

static void threads(void) {
  pthread_t all[8];
  for (int i = 0; i < 8; i++) REQUIRE(pthread_create(&all[i], NULL, multiply_often, NULL) == 0);
  for (int i = 0; i < 8; i++) pthread_join(all[i], NULL);
}

static volatile sig_atomic_t alarms;
static uintptr_t own_stack;

// This would overrun a goroutine's stack. That need not crash at once, so it checks where it runs.
static void use_much_stack(int number) {
  volatile char space[8192];
  for (size_t i = 0; i < sizeof space; i++) space[i] = number;
  if (own_stack - (uintptr_t)space > 1 << 20) _exit(3);
  alarms++;
}

static void under_alarms(void) {
  ones();
  const struct sigaction action = {.sa_handler = use_much_stack, .sa_flags = SA_RESTART};
  own_stack = (uintptr_t)&action;
  sigaction(SIGALRM, &action, NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){{.tv_usec = 1000}, {.tv_usec = 1000}}, NULL);
  for (void* handle = new_handle(); alarms < 300;) OK(try_ones(handle, N));
  setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}

// Multiplies until a call no longer reaches the stand-in.
static void until_served(void) {
  for (alarm(120);; usleep(200000)) {
    unlink(getenv("STANDIN_LOG"));
    ones();
    if (access(getenv("STANDIN_LOG"), F_OK) != 0) return;
  }
}

// Makes more distinct calls than the shim remembers. Each has no batch, so it computes nothing.
static void many_calls(void) {
  void* handle = new_handle();
  float x;
  for (int ld = 1; ld <= 66000; ld++) {
    OK(cublasSgemmStridedBatched(handle, OP_N, OP_N, 1, 1, 1, &one, &x, ld, 0, &x, 1, 0, &zero, &x,
                                 1, 0, 0));
  }
}

static void wander(void) { REQUIRE(chdir("/") == 0); }

static void die(void) { raise(SIGKILL); }

void run_scenario(const char* name) {
#define SCENARIO(function) \
  if (strcmp(name, #function) == 0) return function();
  SCENARIO(ones)
  SCENARIO(refused)
  SCENARIO(misaligned_bias)
  SCENARIO(unsupported)
  SCENARIO(interleaved)
  SCENARIO(residual)
  SCENARIO(odd_residuals)
  SCENARIO(untouched)
  SCENARIO(fork_and_multiply)
  SCENARIO(threads)
  SCENARIO(under_alarms)
  SCENARIO(until_served)
  SCENARIO(many_calls)
  SCENARIO(wander)
  SCENARIO(die)
  REQUIRE(!"the scenario is known");
}

// A library's constructor runs with the loader's lock held.
__attribute__((constructor)) static void at_load(void) {
  if (getenv("SCENARIO_AT_LOAD")) {
    alarm(60);
    run_scenario(getenv("SCENARIO_AT_LOAD"));
  }
}

int main(int argc, char** argv) {
  for (int i = 1; i < argc; i++) run_scenario(argv[i]);
}
