// Calls a linear layer with a bias on made-up addresses, for the stand-in in standin_gpu.c.
//
//   layers TOKENS,STREAM,ALPHA,OFFSET[,DISTANCE]...
//
// Each argument is one call. Its matrices start OFFSET bytes past an aligned address, and its input
// DISTANCE bytes past its output.
#include "client.h"

enum { OUTPUTS = 512, INPUTS = 1024 };

int main(int argc, char** argv) {
  for (int i = 1; i < argc; i++) {
    long tokens, stream, offset, distance = 2 << 24;
    float alpha, beta = 0;
    REQUIRE(sscanf(argv[i], "%ld,%ld,%f,%ld,%ld", &tokens, &stream, &alpha, &offset, &distance) >=
            4);
    char* base = (char*)((uintptr_t)i << 36) + offset;
    const matrix out = column_major(base, R_16BF, OP_N, OUTPUTS, tokens, OUTPUTS, 0);
    const product p = {column_major(base + (1 << 24), R_16BF, OP_T, OUTPUTS, INPUTS, INPUTS, 0),
                       column_major(base + distance, R_16BF, OP_N, INPUTS, tokens, INPUTS, 0),
                       out,
                       out,
                       .trans_a = OP_T,
                       .batch = 1,
                       .epilogue = EPILOGUE_BIAS,
                       .bias = base + (3 << 24)};
    OK(call_matmul(NULL, new_desc(&p, COMPUTE_32F), &p, &alpha, &beta, (void*)stream));
  }
}
