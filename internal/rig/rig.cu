// The kernels with which a race makes its data, checks results and times launches.
// None of them is a candidate, and none shares arithmetic with a candidate.
#include "fp8.cuh"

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
  switch (element) {
    case Element::kBF16:
      return __nv_bfloat16(x);
    case Element::kF16:
      return __half(x);
    case Element::kF32:
      return x;
    default:  // C is never FP8
      __trap();
  }
}

__device__ void poison(const Matrix& m, int64_t offset) {
  switch (m.element) {
    case Element::kBF16:
    case Element::kF16:
      static_cast<uint16_t*>(m.data)[offset] = uint16_t(kPoison);
      return;
    case Element::kF32:
      static_cast<uint32_t*>(m.data)[offset] = kPoison;
      return;
    default:
      __trap();
  }
}

__device__ int64_t offset_of(const Matrix& m, int64_t index) {
  const int64_t line = index / m.cols;
  return m.offset(line / m.rows, line % m.rows, index % m.cols);
}

// Returns the element of A or B at an offset, times its scale if it is FP8.
__device__ float load_input(const Matrix& m, int64_t offset, const float* scale) {
  if (!is_fp8(m.element)) return m.load(offset);
  return decode_fp8(m.element, static_cast<const uint8_t*>(m.data)[offset]) * *scale;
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
  float mean, deviation;
};

extern "C" __global__ void randomize(Randomize p) {
  for (int64_t i = thread_index(); i < p.matrix.size(); i += thread_count()) {
    const int64_t offset = offset_of(p.matrix, i);
    const float value = p.mean + p.deviation * normal(p.seed, offset);
    if (is_fp8(p.matrix.element)) {
      static_cast<uint8_t*>(p.matrix.data)[offset] = encode_fp8(p.matrix.element, value);
    } else {
      p.matrix.store(offset, value);
    }
  }
}

struct Reference {
  Matrix a, b;
  Scales scales_a, scales_b;
  float* product;  // packed, batch × M × N
  int64_t first_tile;
};

// Each block computes a 64×64 tile of A·B, and each thread 4×4 of it. Every slice of K is summed on
// its own and then added to the total, which keeps the error well under that of a plain FP32 sum.
extern "C" __global__ void __launch_bounds__(256) reference(Reference p) {
  constexpr int kTile = 64, kDepth = 32, kEach = 4;
  __shared__ __align__(16) float a[kDepth][kTile + kEach], b[kDepth][kTile + kEach];

  const int64_t m = p.a.rows, n = p.b.cols, k = p.a.cols;
  const int64_t tiles_m = ceil_div(m, kTile), tiles_n = ceil_div(n, kTile);
  const int64_t tile = p.first_tile + blockIdx.x, batch = tile / (tiles_m * tiles_n);
  const int64_t top = tile % tiles_m * kTile, left = tile / tiles_m % tiles_n * kTile;
  const int y = threadIdx.x / (kTile / kEach) * kEach, x = threadIdx.x % (kTile / kEach) * kEach;

  const auto element_of_a = [&](int64_t row, int64_t depth) {
    if (row >= m || depth >= k) return 0.0f;
    return load_input(p.a, p.a.offset(batch, row, depth), p.scales_a.of(batch, row, depth));
  };
  const auto element_of_b = [&](int64_t depth, int64_t col) {
    if (col >= n || depth >= k) return 0.0f;
    return load_input(p.b, p.b.offset(batch, depth, col), p.scales_b.of(batch, col, depth));
  };

  float total[kEach][kEach] = {};
  for (int64_t k_begin = 0; k_begin < k; k_begin += kDepth) {
#pragma unroll
    for (int e = threadIdx.x, turn = 0; turn < kTile * kDepth / 256; e += 256, ++turn) {
      int d = p.a.col_step == 1 ? e % kDepth : e / kTile;
      int i = p.a.col_step == 1 ? e / kDepth : e % kTile;
      a[d][i] = element_of_a(top + i, k_begin + d);
      d = p.b.row_step == 1 ? e % kDepth : e / kTile;
      i = p.b.row_step == 1 ? e / kDepth : e % kTile;
      b[d][i] = element_of_b(k_begin + d, left + i);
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

// What a check found. The host zeroes it first.
struct Findings {
  Counter wrong;    // elements outside the tolerance
  Counter example;  // the index of one wrong element in the packed product
  float got, want;  // that element's values
  Counter strays;   // words outside C that were written
  Counter digest;   // a checksum of the inputs
};

struct Compare {
  Matrix c, bias;
  const float* product;
  Findings* findings;
  Activation activation;
  uint64_t seed;        // the seed of C's old values, if beta is not zero
  int64_t first_index;  // in the whole product, if c is one group's part
  float alpha, beta, relative, absolute;
};

// Checks every element of C and then overwrites it with poison. Any word in C's buffer that is
// still not poison was written out of bounds, and count_strays finds it.
extern "C" __global__ void compare(Compare p) {
  constexpr float kMaxSiLUSlope = 1.1f;
  const bool gated = p.activation == Activation::kSwiGLU;
  const int64_t product_cols = gated ? 2 * p.c.cols : p.c.cols;
  Counter wrong = 0;
  for (int64_t i = thread_index(); i < p.c.size(); i += thread_count()) {
    const int64_t offset = offset_of(p.c, i);
    const int64_t col = i % p.c.cols, index = i / p.c.cols * product_cols + col;
    const float old = p.beta == 0 ? 0 : p.beta * rounded(p.c.element, normal(p.seed, offset));
    // Returns the input of the activation, some columns to the right, and the error it may have.
    const auto sum_at = [&](int64_t right) {
      const float product = p.alpha * p.product[index + right];
      const float bias = p.bias.data ? p.bias.load(col + right) : 0;
      const float magnitude = fabsf(product) + fabsf(old) + fabsf(bias);
      return float2{product + old + bias, p.absolute + p.relative * magnitude};
    };

    auto [want, allowed] = sum_at(0);
    if (p.activation == Activation::kReLU) want = fmaxf(want, 0);
    if (p.activation == Activation::kGELU) {  // the tanh form, written as a sigmoid
      want /= 1 + expf(-1.5957691216f * want * (1 + 0.044715f * want * want));
    }
    if (p.activation == Activation::kSiLU || gated) want /= 1 + expf(-want);
    if (gated) {
      const auto [up, allowed_in_up] = sum_at(p.c.cols);
      allowed = kMaxSiLUSlope * allowed * (fabsf(up) + allowed_in_up) + fabsf(want) * allowed_in_up;
      want *= up;
    }

    const float got = p.c.load(offset);
    const bool is_wrong = !(fabsf(got - want) <= allowed);  // true for a NaN too
    wrong += is_wrong;
    // A thread counts its first wrong element at once, and the first in the grid is the example.
    if (is_wrong && wrong == 1 && atomicAdd(&p.findings->wrong, 1) == 0) {
      p.findings->example = p.first_index + index;
      p.findings->got = got;
      p.findings->want = want;
    }
    poison(p.c, offset);
  }
  if (wrong > 1) atomicAdd(&p.findings->wrong, wrong - 1);
}

struct Scan {
  const uint4* data;
  int64_t count;
  Findings* findings;
};

// Counts the words that are not poison. After compare, those are the out-of-bounds writes around C.
// The L2 flush also uses this kernel, to read a large buffer of poison.
extern "C" __global__ void count_strays(Scan p) {
  Counter strays = 0;
  for (int64_t i = thread_index(); i < p.count; i += thread_count()) {
    const uint4 v = p.data[i];
    strays += (v.x != kPoison) + (v.y != kPoison) + (v.z != kPoison) + (v.w != kPoison);
  }
  if (strays) atomicAdd(&p.findings->strays, strays);
}

// Adds a buffer's checksum to the findings, so that a check can tell whether the inputs changed.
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
  volatile uint32_t* opened;     // host memory: the latest ticket that the host has let through
  volatile uint32_t* timed_out;  // host memory: the latest ticket at which the gate timed out
  uint64_t timeout_ns;
  uint32_t ticket;
};

// Blocks a stream until the host has queued a whole sample behind this kernel. The wait has a
// timeout, because the host may itself be waiting for the stream.
extern "C" __global__ void gate(Gate p) {
  const uint64_t start = nanoseconds();
  while (int32_t(*p.opened - p.ticket) < 0) {
    if (nanoseconds() - start > p.timeout_ns) {
      *p.timed_out = p.ticket;
      return;
    }
  }
}

struct Spacer {
  float* data;  // one element for each thread
};

// Stands for the small element-wise kernel that lies between two GEMMs of a real program.
extern "C" __global__ void spacer(Spacer p) {
  p.data[thread_index()] = 0.5f * p.data[thread_index()] + 1;
}

struct OccupancyProbe {
  Counter* arrived;
  Counter quorum;
  uint64_t timeout_ns;
};

// Waits until a quorum of its blocks run at once. It is launched with enough blocks to fill the
// GPU, so the wait takes microseconds unless kernels of other streams occupy the SMs.
extern "C" __global__ void probe_occupancy(OccupancyProbe p) {
  if (threadIdx.x == 0) {
    const uint64_t start = nanoseconds();
    atomicAdd(p.arrived, 1);
    while (*static_cast<volatile Counter*>(p.arrived) < p.quorum &&
           nanoseconds() - start < p.timeout_ns) {
    }
  }
  __syncthreads();
}

struct PreemptionProbe {
  Counter* lost_ns;
  uint64_t length_ns, gap_ns;
};

// Polls the clock and adds up its jumps, which are the time slices that other processes got.
extern "C" __global__ void probe_preemption(PreemptionProbe p) {
  const uint64_t start = nanoseconds();
  Counter lost = 0;
  for (uint64_t last = start; last - start < p.length_ns;) {
    const uint64_t now = nanoseconds();
    if (now - last > p.gap_ns) lost += now - last;
    last = now;
  }
  *p.lost_ns = lost;
}
