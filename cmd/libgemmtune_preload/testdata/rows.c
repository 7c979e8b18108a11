// Multiplies one token by a layer's weights in batches of many sizes, in each of the ways that
// frameworks write such a call.
//
//   rows host|gpu|graph
//
// For each call it prints the layer's name and a hash of the bits of that token's row. With
// "graph", each call is captured in a graph, which is then launched. It fails if a row is wrong.
#include <dlfcn.h>

#include "client.h"

enum { MAX_TOKENS = 300, MAX_OUTPUTS = 264, MAX_INPUTS = 2056 };

static void *driver, *stream, *blas_handle, *lt_handle;
static bool in_graphs;
#define DRIVER(name, ...) OK(((int (*)())dlsym(driver, #name))(__VA_ARGS__))

// Each array has room for FP32, and for a start that is not aligned.
typedef struct {
  _Alignas(256) float weights[MAX_OUTPUTS * MAX_INPUTS + 1];
  _Alignas(256) float tokens[MAX_TOKENS * MAX_INPUTS + 1];
  _Alignas(256) float residual[MAX_TOKENS * MAX_OUTPUTS];
  _Alignas(256) float bias[MAX_OUTPUTS];
  _Alignas(256) float out[MAX_TOKENS * MAX_OUTPUTS];
} arena;
static arena on_host, *on_device = &on_host;

static void open_gpu(void) {
  driver = dlopen("libcuda.so.1", RTLD_NOW);
  REQUIRE(driver);
  void* context;
  DRIVER(cuInit, 0);
  DRIVER(cuDevicePrimaryCtxRetain, &context, 0);
  DRIVER(cuCtxSetCurrent, context);
  DRIVER(cuStreamCreate, &stream, 1);  // it does not wait for the default stream
  DRIVER(cuMemAlloc_v2, &on_device, sizeof on_host);
}

static void begin_call(void) {
  if (driver) DRIVER(cuMemcpyHtoDAsync_v2, on_device, &on_host, sizeof on_host, stream);
  if (in_graphs) DRIVER(cuStreamBeginCapture_v2, stream, 0);  // the strictest mode
}

static void end_call(void) {
  if (in_graphs) {
    void *graph, *executable;
    DRIVER(cuStreamEndCapture, stream, &graph);
    DRIVER(cuGraphInstantiateWithFlags, &executable, graph, 0ull);
    DRIVER(cuGraphDestroy, graph);
    DRIVER(cuGraphLaunch, executable, stream);
    DRIVER(cuGraphExecDestroy, executable);
  }
  if (!driver) return;
  DRIVER(cuMemcpyDtoHAsync_v2, on_host.out, on_device->out, sizeof on_host.out, stream);
  DRIVER(cuStreamSynchronize, stream);
}

// Fills an array with values that depend only on the seed.
static void fill(int type, void* data, int64_t first, int64_t count, uint64_t seed) {
  for (int64_t i = 0; i < count; i++) {
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    store(type, data, first + i, (int)(seed >> 40) / 0x1p23 - 1);
  }
}

typedef struct {
  const char* name;
  int type, out_type;
  bool weights_by_output;  // as a linear layer stores them, and not K×N
  bool fused;              // with a bias and a residual, through cublasLtMatmul
} layer;

typedef enum {
  USUAL,
  MISALIGNED,        // the tokens start one element past an aligned address
  TRANSPOSED_TOKEN,  // the one token is called a transposed row
  COLUMN_MAJOR,      // the one token is the first operand, so the output is a column-major row
} style;

static int outputs = MAX_OUTPUTS, inputs = MAX_INPUTS;

static product describe(const layer* l, const arena* at, int tokens, style s) {
  const void* x = (char*)at->tokens + (s == MISALIGNED ? bytes_of(l->type) : 0);
  const int trans_w = l->weights_by_output, ld_w = trans_w ? inputs : outputs;
  product p = {column_major(at->weights, l->type, trans_w, outputs, inputs, ld_w, 0),
               column_major(x, l->type, OP_N, inputs, tokens, inputs, 0),
               column_major(at->residual, l->out_type, OP_N, outputs, tokens, outputs, 0),
               column_major(at->out, l->out_type, OP_N, outputs, tokens, outputs, 0),
               .trans_a = trans_w,
               .batch = 1,
               .epilogue = l->fused ? EPILOGUE_BIAS : EPILOGUE_DEFAULT,
               .bias = l->fused ? (void*)at->bias : NULL,
               .alpha = 1,
               .beta = l->fused};
  if (s == TRANSPOSED_TOKEN) {
    p.b = column_major(x, l->type, p.trans_b = OP_T, inputs, 1, 1, 0);
  }
  if (s == COLUMN_MAJOR) {
    p.a = column_major(x, l->type, p.trans_a = OP_N, 1, inputs, 1, 0);
    p.b = column_major(at->weights, l->type, p.trans_b = !trans_w, inputs, outputs, ld_w, 0);
    p.d = column_major(at->out, l->out_type, OP_N, 1, outputs, 1, 0);
  }
  return p;
}

static int call(const layer* l, const product* p) {
  const float alpha = p->alpha, beta = p->beta;
  if (l->fused) return call_matmul(lt_handle, new_desc(p, COMPUTE_32F), p, &alpha, &beta, stream);
  return cublasGemmEx(blas_handle, p->trans_a, p->trans_b, p->d.rows, p->d.cols, inputs, &alpha,
                      p->a.data, l->type, p->a.ld, p->b.data, l->type, p->b.ld, &beta, p->d.data,
                      l->out_type, p->d.ld, COMPUTE_32F, GEMM_DEFAULT);
}

// The watched token is the batch's last, and the others differ from one size to the next.
static void multiply(const layer* l, int tokens, style s) {
  const int row = tokens - 1, first = s == MISALIGNED, bytes = bytes_of(l->out_type);
  fill(l->type, on_host.tokens, first, row * inputs, 100 + tokens);
  fill(l->type, on_host.tokens, first + row * inputs, inputs, 3);
  fill(l->out_type, on_host.residual, row * outputs, outputs, 4);
  memset(on_host.out, 0xff, sizeof on_host.out);

  const product p = describe(l, on_device, tokens, s);
  begin_call();
  OK(call(l, &p));
  end_call();

  const product usual = describe(l, &on_host, tokens, s == MISALIGNED ? s : USUAL);
  for (int i = 0; i < outputs; i++) {
    const result want = compute(&usual, 0, i, row, false);
    const double error = fabs(load(l->out_type, on_host.out, row * outputs + i) - want.value);
    REQUIRE(error <= 0x1p-7 * fabs(want.value) + 0x1p-12 * want.magnitude);
  }
  uint64_t hash = 0;
  const uint8_t* bits = (uint8_t*)on_host.out + row * outputs * bytes;
  for (int i = 0; i < outputs * bytes; i++) hash = (hash + bits[i]) * 0x9e3779b97f4a7c15;
  printf("%s %016lx\n", l->name, hash);
}

int main(int argc, char** argv) {
  REQUIRE(argc == 2);
  in_graphs = strcmp(argv[1], "graph") == 0;
  if (strcmp(argv[1], "host") != 0) open_gpu();
  if (!driver) outputs = 24, inputs = 264;
  OK(cublasCreate_v2(&blas_handle));
  OK(cublasSetStream_v2(blas_handle, stream));
  OK(cublasLtCreate(&lt_handle));

  // An FP32 output shows nearly every change in the order of a sum.
  const layer layers[] = {{"linear", R_16BF, R_32F, true},
                          {"fused", R_16BF, R_16BF, true, true},
                          {"f16", R_16F, R_16F, false},
                          {"f32", R_32F, R_32F, false}};
  const int sizes[] = {1, 2, 3, 8, 16, 17, 64, 100, 129, MAX_TOKENS};
  for (const layer* l = layers; l < layers + sizeof layers / sizeof *layers; l++) {
    fill(l->type, on_host.weights, 0, outputs * inputs, 1);
    fill(l->out_type, on_host.bias, 0, outputs, 2);
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) multiply(l, sizes[i], USUAL);
    multiply(l, 1, TRANSPOSED_TOKEN);
    multiply(l, 17, MISALIGNED);
    if (!l->fused) multiply(l, 1, COLUMN_MAJOR);
  }
}
