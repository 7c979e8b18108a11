// The kernel's parameter, and the order in which it gives work to the blocks.
#pragma once

#include "divisor.cuh"
#include "fp8.cuh"
#include "groups.cuh"
#include "ptx.cuh"

// The operand whose tile the two blocks of a cluster share, by multicast.
enum class Multicast : uint8_t { kNone, kTokens, kWeights };

// A job is the tile, or under multicast the two tiles, that one cluster computes at a time. Jobs go
// down a panel of tokens before they move on along N, so that the blocks which run together find
// each other's operands in the L2 cache. The last panel of a matrix may be shorter than the others.
struct JobOrder {
  uint32_t jobs, full_panels;  // in the whole batch, and in one matrix
  // If groups divide the tokens, only the device knows the matrices' heights. Then matrix_jobs
  // counts the jobs in one row of tiles, and jobs, full_panels and last_panel_height are not used.
  Divisor matrix_jobs, panel_jobs, panel_height, last_panel_height;

  // Returns the place of a job: along N (x), along M (y), and in the batch (z).
  __device__ int3 place_of(uint32_t number) const {
    const int batch = matrix_jobs.divide(number);
    const uint32_t panel = panel_jobs.divide(number);
    const int column = (panel < full_panels ? panel_height : last_panel_height).divide(number);
    return {column, int(panel * panel_height.value + number), batch};
  }

  // Returns the place of a job if groups divide the tokens: along N (x), among its group's tokens
  // (y), and among the groups (z).
  __device__ int3 place_of(uint32_t number, const GroupTable& table, int groups) const {
    uint32_t unused = number;
    const int group = table.group_of(matrix_jobs.divide(unused), groups);
    number -= table.first_tile(group) * matrix_jobs.value;
    const uint32_t top = panel_jobs.divide(number) * panel_height.value;
    const uint32_t height = min(panel_height.value, table.tiles_in(group) - top);
    return {int(number / height), int(top + number % height), group};
  }
};

// param.go mirrors this struct, and the build checks every offset.
struct Params {
  TensorMap tokens_map, weights_map, c_map;

  int32_t tokens, weights, slices;
  int32_t outputs;  // the columns of C: as many as the weights, or for SwiGLU half as many
  JobOrder order;

  uint8_t log2_splits;
  Multicast multicast;
  bool tokens_batched, weights_batched;  // false if the batch shares one matrix
  bool weights_read_once;                // by the whole launch
  bool weights_constant;                 // whether they may be read before the PDL wait
  bool weights_scaled_by_row;            // the epilogue applies such scales, and not the main loop
  bool scales_change_along_k;            // whether either operand is scaled by block
  bool has_terms;                        // false if the epilogue would multiply by 1 and add 0
  // A mapped C has 16-bit elements, and rows that start and end aligned. So TMA can store it.
  // A plain C is mapped, or else has 16-bit elements and a beta of zero.
  bool c_plain, c_mapped;
  bool c_rows_aligned;  // to 16 bytes

  // The weights again, for a prefetch that does not go through TMA.
  const uint8_t* weights_data;
  int64_t weights_row_bytes, weights_batch_bytes;

  Scales token_scales, weight_scales;
  Matrix c;
  const void *addend, *bias;
  Activation activation;
  float alpha, beta;
  Groups groups;
  // These describe an interleaved A: its matrices, the elements from one to the next, and K.
  struct {
    int32_t count, step, depth;
  } interleaved;

  __device__ int splits() const { return 1 << log2_splits; }
  __device__ int split() const { return ptx::block_rank() & (splits() - 1); }
  // Returns how many blocks get each stage that is multicast.
  __device__ int sharers() const { return multicast == Multicast::kNone ? 1 : 2; }
  __device__ int log2_cluster_size() const { return log2_splits + sharers() - 1; }
};
