// Makes seeded random calls of every function that the shim takes, and compares each with FP64.
//
//   random_calls host|gpu|graph CALLS
//
// With "graph", each call on the GPU is captured in a graph of its own, which is then launched.
// It fails if an element is wrong, or if anything but the output has changed. It prints a line for
// each precision, with the root mean square of the errors in units of their bounds.
#include <dlfcn.h>

#include "client.h"

static uint64_t seed = 1;

static int below(int limit) {
  seed = seed * 6364136223846793005u + 1442695040888963407u;
  return (seed >> 33) % limit;
}

static bool one_in(int n) { return below(n) == 0; }

// The operands lie in an arena, which is copied to the device before a call and back afterwards.
enum { ARENA_BYTES = 4 << 20 };
static _Alignas(256) char before[ARENA_BYTES], after[ARENA_BYTES];
static char* on_device;
static size_t used;

static void *driver, *stream;
static bool in_graphs;
#define TRY_DRIVER(name, ...) ((int (*)())dlsym(driver, #name))(__VA_ARGS__)
#define DRIVER(...) OK(TRY_DRIVER(__VA_ARGS__))

static void open_gpu(void) {
  driver = dlopen("libcuda.so.1", RTLD_NOW);
  REQUIRE(driver);
  void* context;
  DRIVER(cuInit, 0);
  DRIVER(cuDevicePrimaryCtxRetain, &context, 0);
  DRIVER(cuCtxSetCurrent, context);
  DRIVER(cuStreamCreate, &stream, 1);  // it does not wait for the default stream
  DRIVER(cuMemAlloc_v2, &on_device, (size_t)ARENA_BYTES);
}

// Both copies are on the calls' stream, so a GEMM that ran on another stream would race with them.
static void upload(void) {
  if (driver) DRIVER(cuMemcpyHtoDAsync_v2, on_device, before, used, stream);
  if (!driver) memcpy(on_device, before, used);
}

static void begin_capture(void) {
  if (in_graphs) DRIVER(cuStreamBeginCapture_v2, stream, 0);  // the strictest mode
}

static void launch_capture(void) {
  if (!in_graphs) return;
  void *graph, *executable;
  DRIVER(cuStreamEndCapture, stream, &graph);
  DRIVER(cuGraphInstantiateWithFlags, &executable, graph, 0ull);
  DRIVER(cuGraphDestroy, graph);
  DRIVER(cuGraphLaunch, executable, stream);
  DRIVER(cuGraphExecDestroy, executable);
}

// Returns false if the GPU has faulted.
static bool download(void) {
  if (!driver) return memcpy(after, on_device, used);
  return TRY_DRIVER(cuMemcpyDtoHAsync_v2, after, on_device, used, stream) == 0 &&
         TRY_DRIVER(cuStreamSynchronize, stream) == 0;
}

static void* device_address(const void* p) { return p ? on_device + ((char*)p - before) : NULL; }

// Returns room for random elements, which starts some elements past an aligned address.
static void* random_elements(int type, int64_t count, int offset) {
  char* start = before + used;
  used += ((count + offset) * bytes_of(type) + 255) / 256 * 256;
  REQUIRE(used <= ARENA_BYTES);
  for (int64_t i = 0; i < count + offset; i++) {
    if (type == R_8F_E4M3) start[i] = below(2) << 7 | below(0x40);
    if (type != R_8F_E4M3) store(type, start, i, (below(200001) - 100000) / 1e5);
  }
  return start + offset * bytes_of(type);
}

typedef enum { SGEMM, HGEMM, SGEMM_EX, GEMM_EX, MATMUL, MATMUL_FP8, FUNCTIONS } function;

typedef struct {
  function function;
  int compute_type;
  bool is_aligned, scalars_on_device;
  product p;
} call;

static matrix random_matrix(const call* c, int type, int trans, int64_t rows, int64_t cols,
                            bool is_input) {
  const int unit = c->is_aligned ? 16 : 1;
  matrix m = column_major(NULL, type, trans, rows, cols, 0, 0);
  m.order = c->function == MATMUL && c->p.epilogue == EPILOGUE_DEFAULT && one_in(3);
  const int64_t lines = m.order == ORDER_ROW ? m.rows : m.cols;
  m.ld = (m.order == ORDER_ROW ? m.cols : m.rows) + unit * below(3);
  m.stride = is_input && one_in(4) ? 0 : m.ld * lines + unit * below(3);
  m.data = random_elements(type, (c->p.batch - 1) * m.stride + m.ld * lines, unit * below(3));
  return m;
}

static float* random_scales(int64_t count) {
  float* scales = random_elements(R_32F, count, 0);
  for (int64_t i = 0; i < count; i++) scales[i] = 1 + scales[i] / 2;
  return scales;
}

static call random_call(void) {
  call c = {.function = below(FUNCTIONS), .compute_type = COMPUTE_32F};
  c.is_aligned = one_in(2) || c.function == MATMUL_FP8;
  c.scalars_on_device = one_in(8);
  product* p = &c.p;
  const int unit = c.is_aligned ? 16 : 1;
  const int64_t m = unit * (1 + below(48 / unit)), n = unit * (1 + below(32 / unit));
  int64_t k = unit * (1 + below(64 / unit));
  p->trans_a = below(2);
  p->trans_b = below(2);
  p->batch = c.function != SGEMM_EX && one_in(3) ? 2 + below(3) : 1;
  p->alpha = (double[]){1, 1, 1, -0.5, 1.25, 0}[below(6)];
  p->beta = (double[]){0, 0, 1, -0.75}[below(4)];
  p->epilogue = EPILOGUE_DEFAULT;

  int in = (int[]){R_32F, R_16F, R_16BF}[below(3)];
  int out = one_in(4) ? R_32F : in;
  if (c.function == SGEMM) in = out = R_32F;
  if (c.function == HGEMM) in = out = R_16F, c.compute_type = COMPUTE_16F;
  if (in == R_32F && c.function != SGEMM_EX && one_in(3)) c.compute_type = COMPUTE_32F_FAST_TF32;
  if (c.function == MATMUL && one_in(2)) {
    const int activation = (int[]){0, EPILOGUE_RELU, EPILOGUE_GELU}[below(3)];
    p->epilogue = activation && one_in(2) ? activation : activation | EPILOGUE_BIAS;
  }
  if (c.function == MATMUL_FP8) {
    in = R_8F_E4M3, out = one_in(2) ? R_16BF : R_16F;
    c.compute_type = COMPUTE_32F;
    p->trans_a = OP_T, p->trans_b = OP_N, p->batch = 1;
    p->scale_mode_a = (int[]){0, SCALE_OUTER_VEC, SCALE_BLK128x128}[below(3)];
    p->scale_mode_b = p->scale_mode_a == SCALE_BLK128x128 ? SCALE_VEC128 : p->scale_mode_a;
    if (p->scale_mode_a == SCALE_BLK128x128) k = one_in(4) ? 256 : 512;  // 256 pads its scales
    if (one_in(3)) p->epilogue = EPILOGUE_BIAS;
    p->scale_a = random_scales(4 * m);
    p->scale_b = random_scales(4 * n);
  }

  p->a = random_matrix(&c, in, p->trans_a, m, k, true);
  p->b = random_matrix(&c, in, p->trans_b, k, n, true);
  p->c = p->d = random_matrix(&c, out, OP_N, m, n, false);
  if (c.function >= MATMUL && one_in(2)) {
    if (one_in(8)) p->c.ld += 16, p->c.stride += 16 * (m + n);
    const int offset_of_d = (uintptr_t)p->d.data % 256 / bytes_of(out);
    p->c.data = random_elements(out, p->batch * p->c.stride, offset_of_d);
  }
  if (p->epilogue & EPILOGUE_BIAS) p->bias = random_elements(out, m, unit * below(2));
  return c;
}

static void *blas_handle, *lt_handle;

static int call_blas(const call* c, const product* p, const void* alpha, const void* beta) {
  const bool wide = one_in(2), strided = p->batch > 1 || one_in(4);
  const bool uses_math_mode = c->function == SGEMM && c->compute_type == COMPUTE_32F_FAST_TF32;
  OK(cublasSetMathMode(blas_handle, uses_math_mode ? 3 : 0));
  OK(cublasSetPointerMode_v2(blas_handle, c->scalars_on_device));

  // The macros of cublas_abi.h pass these by name.
  void *handle = blas_handle, *a = p->a.data, *b = p->b.data;
  const int trans_a = p->trans_a, trans_b = p->trans_b, batch = p->batch;
  const int type_a = p->a.type, type_b = p->b.type, type_c = p->d.type;
  const int compute_type = c->compute_type,
            algorithm = one_in(2) ? GEMM_DEFAULT : GEMM_DEFAULT_TENSOR_OP;
  const int64_t m = p->d.rows, n = p->d.cols, k = depth_of(p);
  const int64_t lda = p->a.ld, ldb = p->b.ld, ldc = p->d.ld;
  const int64_t stride_a = p->a.stride, stride_b = p->b.stride, stride_c = p->d.stride;
  const function which = c->function;
  {
    void* c = p->d.data;
#define EITHER(name, family) (wide ? name##_64 family##_ARGUMENTS : name family##_ARGUMENTS)
    if (which == SGEMM && strided) return EITHER(cublasSgemmStridedBatched, STRIDED);
    if (which == SGEMM) return EITHER(cublasSgemm_v2, GEMM);
    if (which == HGEMM && strided) return EITHER(cublasHgemmStridedBatched, STRIDED);
    if (which == HGEMM) return EITHER(cublasHgemm, GEMM);
    if (which == SGEMM_EX) return EITHER(cublasSgemmEx, SGEMM_EX);
    if (strided) return EITHER(cublasGemmStridedBatchedEx, STRIDED_EX);
    return EITHER(cublasGemmEx, GEMM_EX);
  }
}

static int make_call(const call* c) {
  const int scalar_type = c->compute_type == COMPUTE_16F ? R_16F : R_32F;
  void *alpha = random_elements(scalar_type, 1, 0), *beta = random_elements(scalar_type, 1, 0);
  store(scalar_type, alpha, 0, c->p.alpha);
  store(scalar_type, beta, 0, c->p.beta);
  upload();
  begin_capture();
  if (c->scalars_on_device) alpha = device_address(alpha), beta = device_address(beta);

  product p = c->p;
  p.a.data = device_address(p.a.data), p.b.data = device_address(p.b.data);
  p.c.data = device_address(p.c.data), p.d.data = device_address(p.d.data);
  p.scale_a = device_address(p.scale_a), p.scale_b = device_address(p.scale_b);
  p.bias = device_address(p.bias);
  if (c->function < MATMUL) return call_blas(c, &p, alpha, beta);

  void* desc = new_desc(&p, c->compute_type);
  const int32_t pointer_mode = c->scalars_on_device;
  SET_DESC(desc, POINTER_MODE, pointer_mode);
  return call_matmul(lt_handle, desc, &p, alpha, beta, stream);
}

static struct precision {
  const char* name;
  double error_of_sum;  // relative to the magnitude of the terms
  double squares;
  int elements;
} precisions[] = {{"f32", 0x1p-20},     {"tf32", 0x1p-9}, {"16-bit", 0x1p-18},
                  {"f16-sums", 0x1p-8}, {"fp8", 0x1p-9},  {"gelu", 0x1p-9}};

static struct precision* precision_of(const call* c) {
  if (c->p.epilogue & EPILOGUE_GELU) return &precisions[5];  // its tanh may be approximate
  if (c->function == MATMUL_FP8) return &precisions[4];
  if (c->compute_type == COMPUTE_16F) return &precisions[3];
  if (c->p.a.type != R_32F) return &precisions[2];
  return &precisions[c->compute_type == COMPUTE_32F_FAST_TF32];
}

static bool is_right(const call* c) {
  const product* p = &c->p;
  struct precision* precision = precision_of(c);
  const int type = p->d.type;
  const double rounding = type == R_16BF ? 0x1p-8 : type == R_16F ? 0x1p-11 : 0x1p-24;
  char* d = after + ((char*)p->d.data - before);

  for (int64_t batch = 0; batch < p->batch; batch++) {
    for (int64_t j = 0; j < p->d.cols; j++) {
      for (int64_t i = 0; i < p->d.rows; i++) {
        const int64_t at = index_of(&p->d, OP_N, batch, i, j);
        const result want = compute(p, batch, i, j, false);
        // cuBLASLt may round a sum to the output's type before it adds the bias or the old C.
        const double rounded = p->bias || p->beta != 0 ? want.magnitude : fabs(want.value);
        const double bound =
            2 * rounding * rounded + precision->error_of_sum * want.magnitude + 0x1p-23;
        const double error = fabs(load(type, d, at) - want.value) / bound;
        if (!(error <= 1)) {
          fprintf(stderr, "got %g at (%ld, %ld, %ld), want %g\n", load(type, d, at), batch, i, j,
                  want.value);
          return false;
        }
        precision->squares += error * error;
        precision->elements++;
        memcpy(d + at * bytes_of(type), (char*)p->d.data + at * bytes_of(type), bytes_of(type));
      }
    }
  }
  return memcmp(before, after, used) == 0;
}

static void describe(const call* c, int number, int status) {
  const product* p = &c->p;
  fprintf(stderr,
          "call %d failed with status %d: function %d, %d of %ldx%ldx%ld, types %d to %d in %d, "
          "epilogue %d, scales %d, alpha %g, beta %g, aligned %d, scalars on device %d\n",
          number, status, c->function, p->batch, p->d.rows, p->d.cols, depth_of(p), p->a.type,
          p->d.type, c->compute_type, p->epilogue, p->scale_mode_a, p->alpha, p->beta,
          c->is_aligned, c->scalars_on_device);
}

int main(int argc, char** argv) {
  REQUIRE(argc == 3);
  in_graphs = strcmp(argv[1], "graph") == 0;
  if (strcmp(argv[1], "host") != 0) open_gpu();
  if (!driver) on_device = aligned_alloc(256, ARENA_BYTES);
  OK(cublasCreate_v2(&blas_handle));
  OK(cublasSetStream_v2(blas_handle, stream));
  OK(cublasLtCreate(&lt_handle));

  int failures = 0;
  for (int number = 0; number < atoi(argv[2]); number++) {
    used = 0;
    const call c = random_call();
    const int status = make_call(&c);
    launch_capture();
    const bool downloaded = download();
    if (status == STATUS_NOT_SUPPORTED && driver) continue;  // cuBLASLt lacks some combinations
    if (status != STATUS_SUCCESS || !downloaded || !is_right(&c)) {
      describe(&c, number, status);
      failures++;
    }
  }
  for (size_t i = 0; i < sizeof precisions / sizeof *precisions; i++) {
    printf("%s %g\n", precisions[i].name, sqrt(precisions[i].squares / precisions[i].elements));
  }
  return failures > 0;
}
