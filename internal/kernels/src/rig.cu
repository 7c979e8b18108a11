// The kernels with which a race makes its data, checks results and times launches.
// None is a candidate, and none shares arithmetic with one.
#include "matrix.cuh"

namespace {

using Counter = unsigned long long;

constexpr uint32_t kPoison = 0xffffffff;  // a NaN in every element type

__device__ int64_t thread_index() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ int64_t thread_count() { return int64_t(gridDim.x) * blockDim.x; }

// SplitMix64's finaliser.
__device__ uint64_t mix(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

// A standard normal value, by Box-Muller. It depends on its arguments alone, so that a check can
// recompute what C held and needs no copy of it.
__device__ float normal(uint64_t seed, int64_t offset) {
  const uint64_t bits = mix((seed << 48) + offset * 0x9e3779b97f4a7c15);
  const float u = ((bits >> 40) + 1) * 0x1p-24f, v = (bits & 0xffffff) * 0x1p-24f;
  return sqrtf(fmaxf(-2 * __logf(u), 0)) * __cosf(6.2831853f * (v - 0.5f));
}

__device__ float rounded(Element element, float x) {
  if (element == Element::kBF16) return __nv_bfloat16(x);
  if (element == Element::kF16) return __half(x);
  return x;
}

__device__ int64_t offset_of(const Matrix& m, int64_t index) {
  const int64_t line = index / m.cols;
  return m.offset(line / m.rows, line % m.rows, index % m.cols);
}

__device__ uint64_t nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

}  // namespace

struct Randomize {
  Matrix matrix;
  uint64_t seed;
  float deviation;
};

extern "C" __global__ void randomize(Randomize p) {
  for (int64_t i = thread_index(); i < p.matrix.size(); i += thread_count()) {
    const int64_t offset = offset_of(p.matrix, i);
    p.matrix.store(offset, p.deviation * normal(p.seed, offset));
  }
}

struct Reference {
  Matrix a, b;
  float* product;  // packed, batch × M × N
  int64_t first_tile;
};

// Computes one 64×64 tile of A·B a block, 4×4 a thread. Each slice of K is summed apart and then
// added to the total, which keeps the error well under that of a plain FP32 sum.
extern "C" __global__ void __launch_bounds__(256) reference(Reference p) {
  constexpr int kTile = 64, kDepth = 32, kEach = 4;
  __shared__ __align__(16) float a[kDepth][kTile + kEach], b[kDepth][kTile + kEach];

  const int64_t m = p.a.rows, n = p.b.cols, k = p.a.cols;
  const int64_t down = ceil_div(m, kTile), across = ceil_div(n, kTile);
  const int64_t tile = p.first_tile + blockIdx.x, batch = tile / (down * across);
  const int64_t top = tile % down * kTile, left = tile / down % across * kTile;
  const int y = threadIdx.x / (kTile / kEach) * kEach, x = threadIdx.x % (kTile / kEach) * kEach;

  float total[kEach][kEach] = {};
  for (int64_t front = 0; front < k; front += kDepth) {
#pragma unroll
    for (int e = threadIdx.x, turn = 0; turn < kTile * kDepth / 256; e += 256, ++turn) {
      int d = p.a.col_step == 1 ? e % kDepth : e / kTile;
      int i = p.a.col_step == 1 ? e / kDepth : e % kTile;
      a[d][i] = top + i < m && front + d < k ? p.a.load(p.a.offset(batch, top + i, front + d)) : 0;
      d = p.b.row_step == 1 ? e % kDepth : e / kTile;
      i = p.b.row_step == 1 ? e / kDepth : e % kTile;
      b[d][i] =
          left + i < n && front + d < k ? p.b.load(p.b.offset(batch, front + d, left + i)) : 0;
    }
    __syncthreads();
    float part[kEach][kEach] = {};
#pragma unroll
    for (int d = 0; d < kDepth; ++d) {
      for (int i = 0; i < kEach; ++i) {
        for (int j = 0; j < kEach; ++j) part[i][j] += a[d][y + i] * b[d][x + j];
      }
    }
    for (int i = 0; i < kEach; ++i) {
      for (int j = 0; j < kEach; ++j) total[i][j] += part[i][j];
    }
    __syncthreads();
  }
  for (int i = 0; i < kEach; ++i) {
    for (int j = 0; j < kEach; ++j) {
      const int64_t row = top + y + i, col = left + x + j;
      if (row < m && col < n) p.product[(batch * m + row) * n + col] = total[i][j];
    }
  }
}

// What a check found. It starts as zeros.
struct Findings {
  Counter wrong;    // elements outside the tolerance
  Counter example;  // the packed index of one of them,
  float got, want;  // and its values
  Counter strays;   // words outside C that were written
  Counter digest;   // of the inputs
};

struct Compare {
  Matrix c, bias;
  const float* product;
  Findings* findings;
  Activation activation;
  uint64_t seed;  // with which C was randomized, if beta is not zero
  float alpha, beta, relative, absolute;
};

// Checks every element of C and poisons it again, so that whatever is then not poison is a stray.
extern "C" __global__ void compare(Compare p) {
  Counter wrong = 0;
  for (int64_t i = thread_index(); i < p.c.size(); i += thread_count()) {
    const int64_t offset = offset_of(p.c, i);
    const float product = p.alpha * p.product[i];
    const float old = p.beta == 0 ? 0 : p.beta * rounded(p.c.element, normal(p.seed, offset));
    const float bias = p.bias.data ? p.bias.load(i % p.c.cols) : 0;
    float want = product + old + bias;
    if (p.activation == Activation::kReLU) want = fmaxf(want, 0);
    if (p.activation == Activation::kGELU) {  // the tanh form, written as a sigmoid
      want /= 1 + expf(-1.5957691216f * want * (1 + 0.044715f * want * want));
    }
    const float got = p.c.load(offset);
    const float allowed = p.absolute + p.relative * (fabsf(product) + fabsf(old) + fabsf(bias));
    if (!(fabsf(got - want) <= allowed) && wrong++ == 0 && atomicAdd(&p.findings->wrong, 1) == 0) {
      p.findings->example = i;
      p.findings->got = got;
      p.findings->want = want;
    }
    if (p.c.element == Element::kF32) {
      static_cast<uint32_t*>(p.c.data)[offset] = kPoison;
    } else {
      static_cast<uint16_t*>(p.c.data)[offset] = uint16_t(kPoison);
    }
  }
  if (wrong > 1) atomicAdd(&p.findings->wrong, wrong - 1);
}

struct Scan {
  const uint4* data;
  int64_t count;
  Findings* findings;
};

extern "C" __global__ void count_strays(Scan p) {
  Counter strays = 0;
  for (int64_t i = thread_index(); i < p.count; i += thread_count()) {
    const uint4 v = p.data[i];
    strays += (v.x != kPoison) + (v.y != kPoison) + (v.z != kPoison) + (v.w != kPoison);
  }
  if (strays) atomicAdd(&p.findings->strays, strays);
}

extern "C" __global__ void digest(Scan p) {
  Counter sum = 0;
  for (int64_t i = thread_index(); i < p.count; i += thread_count()) {
    const uint4 v = p.data[i];
    sum += mix(mix(i + (Counter(v.x) << 32 | v.y)) + (Counter(v.z) << 32 | v.w));
  }
  for (int lanes = warpSize / 2; lanes > 0; lanes /= 2) sum += __shfl_down_sync(~0u, sum, lanes);
  if (threadIdx.x % warpSize == 0) atomicAdd(&p.findings->digest, sum);
}

struct Gate {
  volatile uint32_t* opened;  // host memory: the latest ticket that the host has let through
  volatile uint32_t* forced;  // host memory: the latest ticket that ran out of patience
  uint64_t patience_ns;
  uint32_t ticket;
};

// Holds a stream back until the host has queued a whole sample behind it. It gives up in the end,
// because the host may be waiting for the stream.
extern "C" __global__ void gate(Gate p) {
  const uint64_t start = nanoseconds();
  while (int32_t(*p.opened - p.ticket) < 0) {
    if (nanoseconds() - start > p.patience_ns) {
      *p.forced = p.ticket;
      return;
    }
  }
}

struct Spacer {
  float* data;  // an element a thread
};

// Stands for the small element-wise kernel that lies between two GEMMs of a real program.
extern "C" __global__ void spacer(Spacer p) {
  p.data[thread_index()] = 0.5f * p.data[thread_index()] + 1;
}

struct Census {
  Counter* arrived;
  Counter quorum;
  uint64_t patience_ns;
};

// Launched with blocks enough to fill the GPU, waits until a quorum of them are running at once.
// That takes microseconds, unless other streams' kernels hold the room.
extern "C" __global__ void census(Census p) {
  if (threadIdx.x == 0) {
    const uint64_t start = nanoseconds();
    atomicAdd(p.arrived, 1);
    while (*static_cast<volatile Counter*>(p.arrived) < p.quorum &&
           nanoseconds() - start < p.patience_ns) {
    }
  }
  __syncthreads();
}

struct Vigil {
  Counter* lost_ns;
  uint64_t length_ns, gap_ns;
};

// Watches the clock, and adds up its jumps: the time slices that other processes were given.
extern "C" __global__ void vigil(Vigil p) {
  const uint64_t start = nanoseconds();
  Counter lost = 0;
  for (uint64_t last = start; last - start < p.length_ns;) {
    const uint64_t now = nanoseconds();
    if (now - last > p.gap_ns) lost += now - last;
    last = now;
  }
  *p.lost_ns = lost;
}
