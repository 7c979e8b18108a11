// Uses the fused epilogues, a residual and batch invariance on the host device, rightly and
// wrongly. SiLU of 32 or more is the identity in FP32, so the epilogues' results are exact.
#include "host.h"

// The sizes that the structs had before they gained the fields that are tested here.
enum { kOperands2BytesWithoutResidual = 152, kFirstOptionsBytes = 48 };
_Static_assert(offsetof(gemmtune_operands2, residual) == kOperands2BytesWithoutResidual,
               "residual has moved");
_Static_assert(offsetof(gemmtune_options, batch_invariant) == kFirstOptionsBytes,
               "batch_invariant has moved");
_Static_assert(GEMMTUNE_NOT_INVARIANT == 7, "a status has changed");

static void ask_for_layouts(void) {
  const char* gated = "3x8x5:f32:nt:epilogue=bias_swiglu";
  CHECK(has_layout(gated, "b", (gemmtune_layout){1, 8, 5, 5, 40, 160}));
  CHECK(has_layout(gated, "bias", (gemmtune_layout){1, 1, 8, 8, 0, 32}));
  CHECK(has_layout(gated, "c", (gemmtune_layout){1, 3, 4, 4, 12, 48}));
  CHECK(has_layout(gated, "residual", (gemmtune_layout){.batch = 1}));
  CHECK(has_layout("3x8x5:f32:ldc=10", "residual", (gemmtune_layout){1, 3, 8, 10, 30, 112}));
}

static void multiply_with_swiglu(void) {
  float a[] = {2}, b[] = {16, 32, 3, 5}, bias[] = {0, 64, 1, 2}, c[] = {-1, -1};
  gemmtune_handle plan = dispatch("1x4x1:f32:nt:epilogue=bias_swiglu");
  gemmtune_operands o = {BUFFER(a), BUFFER(b), BUFFER(c), BUFFER(bias), .alpha = 1};
  OK(gemmtune_run(plan, stream, &o));
  CHECK(c[0] == 32 * 7 && c[1] == 128 * 12);

  o.beta = 1;
  FAILS(gemmtune_run(plan, stream, &o), GEMMTUNE_INVALID, "swiglu");
  FAILS(gemmtune_dispatch(engine, "1x3x1:epilogue=swiglu", &plan), GEMMTUNE_INVALID, "N is 3");
}

static void add_a_residual_before_the_activation(void) {
  float a[] = {2}, b[] = {-3, 5}, residual[] = {19, -5}, c[] = {100, 200};
  gemmtune_handle plan = dispatch("1x2x1:f32:nt:epilogue=silu");
  const gemmtune_operands2 good = {.size = sizeof good,
                                   .a = BUFFER(a),
                                   .b = BUFFER(b),
                                   .c = BUFFER(c),
                                   .alpha = 1,
                                   .beta = 2,
                                   .residual = BUFFER(residual)};

  // A program that was built with an earlier header has no residual, whatever follows its struct.
  gemmtune_operands2 o = good;
  o.size = kOperands2BytesWithoutResidual;
  OK(gemmtune_run2(plan, stream, &o));
  CHECK(c[0] == 194 && c[1] == 410);

  o = good, o.residual = o.c;
  OK(gemmtune_run2(plan, stream, &o));
  CHECK(c[0] == 382 && c[1] == 830);

  OK(gemmtune_run2(plan, stream, &good));
  CHECK(c[0] == 32 && c[1] == 0 && residual[0] == 19 && residual[1] == -5);

  o = good, o.beta = 0;
  FAILS(gemmtune_run2(plan, stream, &o), GEMMTUNE_INVALID, "beta is zero");
  o = good, o.residual.bytes = 4;
  FAILS(gemmtune_run2(plan, stream, &o), GEMMTUNE_INVALID, "Residual has 4 bytes and needs 8");
  o.residual.bytes = 0;
  FAILS(gemmtune_run2(plan, stream, &o), GEMMTUNE_INVALID, "no bytes");
  FAILS(gemmtune_run2(dispatch("1x2x1:f32:nt:epilogue=swiglu"), stream, &good), GEMMTUNE_INVALID,
        "Residual is given");
  CHECK(c[0] == 32 && c[1] == 0);
}

// An invariant engine does not see ordinary decisions, which shows whether the option was read.
static void open_with_batch_invariance(const char* db) {
  const char* shape = "2x3x4:f32";
  dispatch(shape);
  gemmtune_options options = {
      .size = sizeof options, .device = "host", .db = db, .on_miss = "fail", .batch_invariant = 1};
  gemmtune_handle other, plan;
  OK(gemmtune_open(&options, &other));
  FAILS(gemmtune_dispatch(other, shape, &plan), GEMMTUNE_MISS, shape);
  OK(gemmtune_close(other));

  options.size = kFirstOptionsBytes;
  OK(gemmtune_open(&options, &other));
  OK(gemmtune_dispatch(other, shape, &plan));
  OK(gemmtune_close(other));
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  ask_for_layouts();

  open_host(argv[1]);
  multiply_with_swiglu();
  add_a_residual_before_the_activation();
  open_with_batch_invariance(argv[1]);
  OK(gemmtune_close(engine));
  return failures != 0;
}
