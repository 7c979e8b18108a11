// Uses gemmtune_run2 and gemmtune_get_layout on the host device, rightly and wrongly.
// Every input is a small multiple of a power of two, so every result is exact.
#include "host.h"

// Programs are built with these layouts, so only the size of gemmtune_operands2 may change.
_Static_assert(offsetof(gemmtune_operands2, a) == 8 && offsetof(gemmtune_operands2, b) == 24 &&
                   offsetof(gemmtune_operands2, c) == 40 &&
                   offsetof(gemmtune_operands2, bias) == 56 &&
                   offsetof(gemmtune_operands2, workspace) == 72 &&
                   offsetof(gemmtune_operands2, alpha) == 88 &&
                   offsetof(gemmtune_operands2, beta) == 92 &&
                   offsetof(gemmtune_operands2, scale_a) == 96 &&
                   offsetof(gemmtune_operands2, scale_b) == 112 &&
                   offsetof(gemmtune_operands2, constant_b) == 128,
               "a field of gemmtune_operands2 has moved");
_Static_assert(sizeof(gemmtune_layout) == 48, "gemmtune_layout has no size field, so cannot grow");

enum { kE5M2One = 0x3C, kE5M2Two = 0x40, kE5M2MinusOne = 0xBC };

static void ask_for_layouts(void) {
  const char* blocks = "3x130x300:e4m3:nt:scale_a=1x128:scale_b=128x128:batch=2:lda=304";
  CHECK(has_layout(blocks, "a", (gemmtune_layout){2, 3, 300, 304, 912, 1820}));
  CHECK(has_layout(blocks, "b", (gemmtune_layout){2, 130, 300, 300, 39000, 78000}));
  CHECK(has_layout(blocks, "c", (gemmtune_layout){2, 3, 130, 130, 390, 1560}));
  CHECK(has_layout(blocks, "scale_a", (gemmtune_layout){2, 3, 3, 3, 9, 72}));
  CHECK(has_layout(blocks, "scale_b", (gemmtune_layout){2, 2, 3, 3, 6, 48}));
  CHECK(has_layout("3x5x7:e4m3:batch=2", "scale_a", (gemmtune_layout){2, 1, 1, 1, 0, 4}));
  CHECK(has_layout("3x5x7:epilogue=bias", "bias", (gemmtune_layout){1, 1, 5, 5, 0, 10}));
  CHECK(has_layout("3x5x7", "scale_b", (gemmtune_layout){.batch = 1}));

  gemmtune_layout layout;
  FAILS(gemmtune_get_layout(blocks, "scale_c", &layout), GEMMTUNE_INVALID, "scale_c");
  FAILS(gemmtune_get_layout("3x5x7:scale_a=row", "a", &layout), GEMMTUNE_INVALID, "only FP8");
  FAILS(gemmtune_get_layout(NULL, "a", &layout), GEMMTUNE_INVALID, "null");
  FAILS(gemmtune_get_layout(blocks, NULL, &layout), GEMMTUNE_INVALID, "null");
  FAILS(gemmtune_get_layout(blocks, "a", NULL), GEMMTUNE_INVALID, "null");
}

static void multiply_with_row_scales(void) {
  uint8_t a[] = {kE4M3One, kE4M3Two, kE4M3Three, kE4M3MinusOne};
  uint8_t b[] = {kE5M2One, kE5M2Two, kE5M2MinusOne, kE5M2One};
  float scale_a[] = {2, 0.5f}, scale_b[] = {3, 4}, bias[] = {10, 20}, c[] = {1, 2, 3, 4};
  gemmtune_operands2 o = {.size = sizeof o,
                          .a = BUFFER(a),
                          .b = BUFFER(b),
                          .c = BUFFER(c),
                          .bias = BUFFER(bias),
                          .alpha = 2,
                          .beta = 100,
                          .scale_a = BUFFER(scale_a),
                          .scale_b = BUFFER(scale_b),
                          .constant_b = 1};
  const char* shape = "2x2x2:e4m3:nt:type_b=e5m2:scale_a=row:scale_b=row:out=f32:epilogue=bias";
  OK(gemmtune_run2(dispatch(shape), stream, &o));

  // The unscaled products are 5, 1, 1 and -4.
  const float want[] = {60 + 100 + 10, 16 + 200 + 20, 3 + 300 + 10, -16 + 400 + 20};
  CHECK(memcmp(c, want, sizeof c) == 0);
}

// N and K each end in a partial block, and the scales are placed by the layouts that are reported.
static void multiply_with_block_scales(void) {
  enum { kM = 3, kN = 130, kK = 192, kBlock = 128, kBlocks = 2 };
  const char* shape = "3x130x192:e4m3:nt:scale_a=1x128:scale_b=128x128:out=f32";
  static uint8_t a[kM * kK], b[kN * kK];
  memset(a, kE4M3One, sizeof a);
  memset(b, kE4M3One, sizeof b);

  const float of_a[kM][kBlocks] = {{1, 2}, {3, 4}, {5, 6}};
  const float of_b[kBlocks][kBlocks] = {{1, 10}, {100, 1000}};
  float scale_a[kM * kBlocks], scale_b[kBlocks * kBlocks], c[kM][kN];
  gemmtune_layout in_a, in_b;
  OK(gemmtune_get_layout(shape, "scale_a", &in_a));
  OK(gemmtune_get_layout(shape, "scale_b", &in_b));
  CHECK(in_a.bytes == sizeof scale_a && in_b.bytes == sizeof scale_b);
  for (int k = 0; k < kBlocks; ++k) {
    for (int m = 0; m < kM; ++m) scale_a[k * in_a.ld + m] = of_a[m][k];
    for (int n = 0; n < kBlocks; ++n) scale_b[n * in_b.ld + k] = of_b[n][k];
  }

  gemmtune_operands2 o = {.size = sizeof o,
                          .a = BUFFER(a),
                          .b = BUFFER(b),
                          .c = BUFFER(c),
                          .alpha = 1,
                          .scale_a = BUFFER(scale_a),
                          .scale_b = BUFFER(scale_b)};
  OK(gemmtune_run2(dispatch(shape), stream, &o));

  // The first block of K has 128 terms, and the second has 64.
  const float want[kM][kBlocks] = {{1408, 140800}, {2944, 294400}, {4480, 448000}};
  for (int m = 0; m < kM; ++m) {
    for (int n = 0; n < kN; ++n) CHECK(c[m][n] == want[m][n / kBlock]);
  }
}

static void multiply_dense(void) {
  float a[] = {2}, b[] = {3}, c[] = {0}, scale[] = {1};
  gemmtune_handle plan = dispatch("1x1x1:f32");
  gemmtune_operands2 o = {sizeof o, BUFFER(a), BUFFER(b), BUFFER(c), .alpha = 1};
  OK(gemmtune_run2(plan, stream, &o));
  CHECK(c[0] == 6);
  o.scale_a = (gemmtune_buffer)BUFFER(scale);
  FAILS(gemmtune_run2(plan, stream, &o), GEMMTUNE_INVALID, "ScaleA is given");
}

static void misuse(void) {
  enum { kBF16Ninety = 0x42B4 };
  uint8_t a[] = {kE4M3Two}, b[] = {kE4M3Three};
  uint16_t c[] = {7};
  float scale_a[] = {3}, scale_b[] = {5};
  gemmtune_handle plan = dispatch("1x1x1:e4m3");
  const gemmtune_operands2 good = {.size = sizeof good,
                                   .a = BUFFER(a),
                                   .b = BUFFER(b),
                                   .c = BUFFER(c),
                                   .alpha = 1,
                                   .scale_a = BUFFER(scale_a),
                                   .scale_b = BUFFER(scale_b)};

  const gemmtune_operands unscaled = {BUFFER(a), BUFFER(b), BUFFER(c), .alpha = 1};
  FAILS(gemmtune_run(plan, stream, &unscaled), GEMMTUNE_INVALID, "call gemmtune_run2");
  FAILS(gemmtune_run2(plan, stream, NULL), GEMMTUNE_INVALID, "null");
  FAILS(gemmtune_run2(stream, stream, &good), GEMMTUNE_INVALID, "no open plan");
  FAILS(gemmtune_run2(plan, plan, &good), GEMMTUNE_INVALID, "no open stream");
  gemmtune_operands2 o = good;
  o.scale_b = (gemmtune_buffer){0};
  FAILS(gemmtune_run2(plan, stream, &o), GEMMTUNE_INVALID, "ScaleB");
  o = good, o.scale_a.bytes = 3;
  FAILS(gemmtune_run2(plan, stream, &o), GEMMTUNE_INVALID, "ScaleA has 3 bytes and needs 4");
  o = good, o.workspace = (gemmtune_buffer){NULL, 256};
  FAILS(gemmtune_run2(plan, stream, &o), GEMMTUNE_INVALID, "Workspace");
  o = good, o.size = 0;
  FAILS(gemmtune_run2(plan, stream, &o), GEMMTUNE_INVALID, "size is 0");
  o.size = kFirstOperands2Bytes - 1;
  FAILS(gemmtune_run2(plan, stream, &o), GEMMTUNE_INVALID, "size is 135");
  o.size = SIZE_MAX;
  FAILS(gemmtune_run2(plan, stream, &o), GEMMTUNE_INVALID, "size is");

  // A program that was built with a later header passes a longer struct.
  struct {
    gemmtune_operands2 known;
    gemmtune_buffer later;
  } newer = {good, {NULL, 1}};
  newer.known.size = sizeof newer;
  FAILS(gemmtune_run2(plan, stream, &newer.known), GEMMTUNE_INVALID, "set a field at byte");
  CHECK(c[0] == 7);
  newer.later.bytes = 0;
  OK(gemmtune_run2(plan, stream, &newer.known));
  CHECK(c[0] == kBF16Ninety);

  // Every later library must accept the first size, and must not read beyond it.
  c[0] = 7, newer.known.size = kFirstOperands2Bytes;
  memset((char*)&newer + kFirstOperands2Bytes, 0xFF, sizeof newer - kFirstOperands2Bytes);
  OK(gemmtune_run2(plan, stream, &newer.known));
  CHECK(c[0] == kBF16Ninety);
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  ask_for_layouts();

  open_host(argv[1]);
  multiply_with_row_scales();
  multiply_with_block_scales();
  multiply_dense();
  misuse();
  OK(gemmtune_close(engine));
  return failures != 0;
}
