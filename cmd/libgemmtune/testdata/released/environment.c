// Checks that the released GEMMTUNE_ variables have their effects when a C program sets them after
// it has started. It writes files in the working directory, and prints each check that fails.
// GEMMTUNE_CUBLASLT is left out, because it has no effect on the host device.
#define _POSIX_C_SOURCE 200809L
#include <gemmtune.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int failures;

// Dispatches a shape on a new engine with no options, and returns the plan's source, or why there
// is no plan.
static const char* dispatch(const char* shape) {
  static char source[32];
  gemmtune_handle engine, plan;
  gemmtune_description description;
  gemmtune_status status = gemmtune_open(NULL, &engine);
  if (status == GEMMTUNE_OK) status = gemmtune_dispatch(engine, shape, &plan);
  if (status == GEMMTUNE_OK) status = gemmtune_describe(plan, &description);
  if (status == GEMMTUNE_OK) snprintf(source, sizeof source, "%s", description.source);
  if (engine != 0) gemmtune_close(engine);

  if (status == GEMMTUNE_MISS) return "miss";
  if (status == GEMMTUNE_INVALID) return "invalid";
  return status == GEMMTUNE_OK ? source : "failed";
}

// Sets a variable, and checks what a dispatch then gives.
static void expect(const char* name, const char* value, const char* shape, const char* want) {
  setenv(name, value, 1);
  const char* got = dispatch(shape);
  if (strcmp(got, want) != 0) {
    printf("%s=%s: got %s, want %s (%s)\n", name, value, got, want, gemmtune_last_error());
    ++failures;
  }
}

// Checks that a variable is read, by giving it a value that is refused.
static void expect_refusal(const char* name, const char* value) {
  expect(name, value, "16x8x8", "invalid");
  expect(name, "", "16x8x8", "shipped");
}

// Each check builds on the variables that the earlier ones have set.
int main(void) {
  setenv("GEMMTUNE_DB", ":memory:", 1);
  expect("GEMMTUNE_DEVICE", "toaster", "16x8x8", "invalid");
  expect("GEMMTUNE_DEVICE", "host", "16x8x8", "tuned");
  expect("GEMMTUNE_DB", "first.db", "16x8x8", "tuned");
  expect("GEMMTUNE_DB", "first.db", "16x8x8", "cached");
  expect("GEMMTUNE_DB", ":memory:", "16x8x8", "tuned");
  expect("GEMMTUNE_READ_ONLY", "first.db", "16x8x8", "shipped");
  expect("GEMMTUNE_FROZEN", "1", "2x3x4", "untuned");
  expect("GEMMTUNE_ON_MISS", "fail", "2x3x4", "miss");
  expect("GEMMTUNE_NO_BORROW", "0", "15x8x8", "borrowed");
  expect("GEMMTUNE_NO_BORROW", "1", "15x8x8", "miss");

  expect("GEMMTUNE_MISS_FILE", "misses.csv", "2x3x4", "miss");
  if (access("misses.csv", F_OK) != 0) {
    puts("GEMMTUNE_MISS_FILE: no file was written");
    ++failures;
  }

  expect_refusal("GEMMTUNE_ALIASES", "host=NVIDIA H200/sm90/132");
  expect_refusal("GEMMTUNE_NO_SHIPPED", "perhaps");
  expect_refusal("GEMMTUNE_LOG", "loudly");
  return failures != 0;
}
