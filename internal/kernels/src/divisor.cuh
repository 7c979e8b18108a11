// Division by a number that the host knows. divisor.go mirrors the struct.
#pragma once

#include <cstdint>

// Divides a number below 2³¹ by multiplying it. A real division takes a hundred cycles, and would
// keep everything that depends on it out of the warp's uniform registers.
struct Divisor {
  uint32_t value, multiplier, shift;

  // Returns the quotient, and leaves the remainder in n.
  __device__ uint32_t divide(uint32_t& n) const {
    const uint32_t quotient = __umulhi(2 * n, multiplier) >> shift;
    n -= quotient * value;
    return quotient;
  }
};
