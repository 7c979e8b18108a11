// Runs grouped shapes on the host device, rightly and wrongly.
// Every input is a small whole number, so every result is exact.
#include <math.h>

#include "host.h"

_Static_assert(offsetof(gemmtune_operands2, group_ends) == kFirstOperands2Bytes,
               "group_ends has moved");

static void ask_for_layouts(void) {
  const char* forward = "5x130x300:e4m3:nt:scale_a=1x128:scale_b=128x128:groups=4:epilogue=bias";
  CHECK(has_layout(forward, "group_ends", (gemmtune_layout){1, 1, 4, 4, 0, 16}));
  CHECK(has_layout(forward, "a", (gemmtune_layout){1, 5, 300, 300, 1500, 1500}));
  CHECK(has_layout(forward, "b", (gemmtune_layout){4, 130, 300, 300, 39000, 156000}));
  CHECK(has_layout(forward, "bias", (gemmtune_layout){4, 1, 130, 130, 130, 1040}));
  CHECK(has_layout(forward, "scale_b", (gemmtune_layout){4, 2, 3, 3, 6, 96}));
  CHECK(has_layout("2x3x5:f32:tn:groups=4", "c", (gemmtune_layout){4, 2, 3, 3, 6, 96}));
  CHECK(has_layout("2x3x5", "group_ends", (gemmtune_layout){.batch = 1}));
}

// The second group is empty, and the last row belongs to no group.
static void multiply_with_a_bias_for_each_group(void) {
  float a[] = {1, 2, 3, 4, 5, 6, NAN, NAN}, b[] = {1, 10, NAN, NAN, 100, 1000};
  float bias[] = {1, NAN, 3}, c[] = {-1, -1, -1, -1};
  int32_t ends[] = {2, 2, 3};
  gemmtune_operands2 o = {.size = sizeof o,
                          .a = BUFFER(a),
                          .b = BUFFER(b),
                          .c = BUFFER(c),
                          .bias = BUFFER(bias),
                          .alpha = 1,
                          .group_ends = BUFFER(ends)};
  gemmtune_handle plan = dispatch("4x1x2:f32:nt:groups=3:epilogue=bias");
  OK(gemmtune_run2(plan, stream, &o));
  CHECK(c[0] == 22 && c[1] == 44 && c[2] == 6503 && c[3] == -1);

  // The same plan serves another routing.
  ends[0] = ends[1] = 0;
  OK(gemmtune_run2(plan, stream, &o));
  CHECK(c[0] == 2103 && c[1] == 4303 && c[2] == 6503 && c[3] == -1);
}

static void multiply_with_a_scale_for_each_group(void) {
  uint8_t a[] = {kE4M3One, kE4M3Two}, b[] = {kE4M3Three, kE4M3MinusOne};
  float scale_a[] = {2}, scale_b[] = {10, 100}, c[2];
  int32_t ends[] = {1, 2};
  gemmtune_operands2 o = {.size = sizeof o,
                          .a = BUFFER(a),
                          .b = BUFFER(b),
                          .c = BUFFER(c),
                          .alpha = 1,
                          .scale_a = BUFFER(scale_a),
                          .scale_b = BUFFER(scale_b),
                          .group_ends = BUFFER(ends)};
  OK(gemmtune_run2(dispatch("2x1x1:e4m3:nt:out=f32:groups=2"), stream, &o));
  CHECK(c[0] == 60 && c[1] == -400);
}

// The groups divide K, so an empty group's result is a sum of no terms.
static void multiply_for_a_weight_gradient(void) {
  float ones[] = {1, 1, 1, 1, 1, NAN}, c[] = {NAN, NAN, NAN};
  int32_t ends[] = {2, 2, 5};
  gemmtune_operands2 o = {.size = sizeof o,
                          .a = BUFFER(ones),
                          .b = BUFFER(ones),
                          .c = BUFFER(c),
                          .alpha = 1,
                          .group_ends = BUFFER(ends)};
  OK(gemmtune_run2(dispatch("1x1x6:f32:tn:groups=3"), stream, &o));
  CHECK(c[0] == 2 && c[1] == 0 && c[2] == 3);
}

static void misuse(void) {
  float a[] = {2}, b[] = {3, 5}, c[] = {7};
  int32_t ends[] = {0, 1};
  gemmtune_handle plan = dispatch("1x1x1:f32:groups=2"), dense = dispatch("1x1x1:f32");
  const gemmtune_operands2 good = {.size = sizeof good,
                                   .a = BUFFER(a),
                                   .b = BUFFER(b),
                                   .c = BUFFER(c),
                                   .alpha = 1,
                                   .group_ends = BUFFER(ends)};

  const gemmtune_operands ungrouped = {BUFFER(a), BUFFER(b), BUFFER(c), .alpha = 1};
  FAILS(gemmtune_run(plan, stream, &ungrouped), GEMMTUNE_INVALID, "call gemmtune_run2");
  FAILS(gemmtune_run2(dense, stream, &good), GEMMTUNE_INVALID, "not grouped");
  gemmtune_operands2 o = good;
  o.group_ends.bytes = 4;
  FAILS(gemmtune_run2(plan, stream, &o), GEMMTUNE_INVALID, "GroupEnds has 4 bytes and needs 8");
  o = good, o.size = kFirstOperands2Bytes + 4;
  FAILS(gemmtune_run2(plan, stream, &o), GEMMTUNE_INVALID, "ends inside a field");

  // A program that was built with the earlier header has no ends, whatever follows its struct.
  o.size = kFirstOperands2Bytes;
  FAILS(gemmtune_run2(plan, stream, &o), GEMMTUNE_INVALID, "GroupEnds");
  CHECK(c[0] == 7);
  OK(gemmtune_run2(dense, stream, &o));
  CHECK(c[0] == 6);
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  ask_for_layouts();

  open_host(argv[1]);
  multiply_with_a_bias_for_each_group();
  multiply_with_a_scale_for_each_group();
  multiply_for_a_weight_gradient();
  misuse();
  OK(gemmtune_close(engine));
  return failures != 0;
}
