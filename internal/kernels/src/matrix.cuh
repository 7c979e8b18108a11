// The matrix types that our own kernels share. internal/kernels/matrix.go mirrors them.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

// The values are the KernelCode column of the table in internal/element. A test checks that load()
// and store() have a case for each type that C can have, and fp8.cuh converts the others. They do
// not trap on another value, because that would add a branch to every kernel's epilogue.
enum class Element : int64_t { kBF16, kF16, kF32, kE4M3, kE5M2 };

enum class Activation : int64_t { kNone, kReLU, kGELU, kSiLU, kSwiGLU };

// Returns x·sigmoid(y·ln 2), from the hardware's approximations. Each is good to about 22 bits.
__device__ inline float times_sigmoid_base2(float x, float y) {
  float power, reciprocal;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(-y));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(1 + power));
  return x * reciprocal;
}

constexpr float kLog2E = 1.4426950409f;
__device__ inline float silu(float x) { return times_sigmoid_base2(x, kLog2E * x); }

// SwiGLU takes two sums, so a kernel that has it applies it by itself.
__device__ inline float activate(Activation activation, float x) {
  constexpr float kSqrtTwoOverPi = 0.7978845608f, kCubic = 0.044715f;
  if (activation == Activation::kReLU && x < 0) x = 0;
  if (activation == Activation::kGELU) {
    x = 0.5f * x * (1 + tanhf(kSqrtTwoOverPi * (x + kCubic * x * x * x)));
  }
  if (activation == Activation::kSiLU) x = silu(x);
  return x;
}

// A strided batch of matrices. Steps count elements. To transpose, exchange the two steps.
struct Matrix {
  void* data;
  Element element;
  int64_t batch, rows, cols;
  int64_t batch_step, row_step, col_step;

  __device__ int64_t size() const { return batch * rows * cols; }

  __device__ int64_t offset(int64_t b, int64_t row, int64_t col) const {
    return b * batch_step + row * row_step + col * col_step;
  }

  __device__ float load(int64_t offset) const { return load(data, offset); }

  // Loads from a matrix that has the same layout, at another address.
  __device__ float load(const void* from, int64_t offset) const {
    switch (element) {
      case Element::kBF16:
        return static_cast<const __nv_bfloat16*>(from)[offset];
      case Element::kF16:
        return static_cast<const __half*>(from)[offset];
      case Element::kF32:
      default:
        return static_cast<const float*>(from)[offset];
    }
  }

  __device__ void store(int64_t offset, float value) const {
    switch (element) {
      case Element::kBF16:
        static_cast<__nv_bfloat16*>(data)[offset] = value;
        break;
      case Element::kF16:
        static_cast<__half*>(data)[offset] = value;
        break;
      case Element::kF32:
      default:
        static_cast<float*>(data)[offset] = value;
    }
  }
};

// C = activation(alpha·A·B + beta·addend + bias), where bias.data may be null.
struct Gemm {
  Matrix a, b, c, bias;
  const void* addend;  // the residual, or else C itself
  Activation activation;
  float alpha, beta;

  // Applies the epilogue to one sum of products, and stores the result at an offset in C.
  __device__ void finish(int64_t offset, int64_t col, float sum) const {
    float x = alpha * sum;
    if (beta != 0) x += beta * c.load(addend, offset);  // it may otherwise hold anything
    if (bias.data) x += bias.load(col);
    c.store(offset, activate(activation, x));
  }
};

__device__ inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
