// Compiles only with a header that keeps the numbers and layouts of version 1, on a 64-bit machine.
// A client that runs on the host device cannot notice every change to them.
#include <gemmtune.h>

#define KEPT(condition) _Static_assert(condition, #condition)
#define FIELD(type, name, offset, field_type) \
  KEPT(offsetof(type, name) == offset && _Generic(((type*)0)->name, field_type: 1, default: 0))

KEPT(GEMMTUNE_OK == 0);
KEPT(GEMMTUNE_FAILED == 1);
KEPT(GEMMTUNE_INVALID == 2);
KEPT(GEMMTUNE_MISS == 3);
KEPT(GEMMTUNE_OUT_OF_MEMORY == 4);
KEPT(GEMMTUNE_LOST == 5);

KEPT(sizeof(gemmtune_status) == 4);
KEPT(sizeof(gemmtune_handle) == 8);

// The options are the only struct that may grow, since they carry their size.
FIELD(gemmtune_options, size, 0, size_t);
FIELD(gemmtune_options, device, 8, const char*);
FIELD(gemmtune_options, db, 16, const char*);
FIELD(gemmtune_options, effort, 24, const char*);
FIELD(gemmtune_options, on_miss, 32, const char*);
FIELD(gemmtune_options, no_borrow, 40, int64_t);

KEPT(sizeof(gemmtune_buffer) == 16);
FIELD(gemmtune_buffer, data, 0, void*);
FIELD(gemmtune_buffer, bytes, 8, size_t);

KEPT(sizeof(gemmtune_operands) == 88);
FIELD(gemmtune_operands, a, 0, gemmtune_buffer);
FIELD(gemmtune_operands, b, 16, gemmtune_buffer);
FIELD(gemmtune_operands, c, 32, gemmtune_buffer);
FIELD(gemmtune_operands, bias, 48, gemmtune_buffer);
FIELD(gemmtune_operands, workspace, 64, gemmtune_buffer);
FIELD(gemmtune_operands, alpha, 80, float);
FIELD(gemmtune_operands, beta, 84, float);

KEPT(sizeof(gemmtune_description) == 56);
FIELD(gemmtune_description, shape, 0, const char*);
FIELD(gemmtune_description, winner, 8, const char*);
FIELD(gemmtune_description, source, 16, const char*);
FIELD(gemmtune_description, unsettled, 24, const char*);
FIELD(gemmtune_description, us, 32, double);
FIELD(gemmtune_description, default_us, 40, double);
FIELD(gemmtune_description, workspace_bytes, 48, size_t);

int main(void) { return 0; }
