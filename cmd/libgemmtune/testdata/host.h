// An engine on the host device, for the programs that test gemmtune_run2.
#include "check.h"
#include "gemmtune.h"

// The size that gemmtune_operands2 had before it first grew.
enum { kFirstOperands2Bytes = 136 };
enum { kE4M3One = 0x38, kE4M3Two = 0x40, kE4M3Three = 0x44, kE4M3MinusOne = 0xB8 };

static gemmtune_handle engine, stream;

static void open_host(const char* db) {
  gemmtune_options options = {
      .size = sizeof options, .device = "host", .db = db, .effort = "quick"};
  OK(gemmtune_open(&options, &engine));
  OK(gemmtune_borrow_stream(engine, 0, &stream));
}

static gemmtune_handle dispatch(const char* shape) {
  gemmtune_handle plan;
  OK(gemmtune_dispatch(engine, shape, &plan));
  return plan;
}

static int has_layout(const char* shape, const char* operand, gemmtune_layout want) {
  gemmtune_layout got;
  return gemmtune_get_layout(shape, operand, &got) == GEMMTUNE_OK &&
         memcmp(&got, &want, sizeof got) == 0;
}
