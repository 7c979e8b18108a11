// Package shim holds the tests of libgemmtune_preload.so, the library that 'tune exec' puts in front of cuBLAS.
//
// The library is plain C, so that a program which makes no GEMM call never starts Go. Its sources are in src, and
// scripts/build builds it. A call passes through them in this order:
//
//	cublas.c, cublaslt.c   describe the call, from its arguments and its handle or descriptors
//	request.c              follows the call's route: to the real library, or to a tuned kernel
//	routes.c               remembers the routes, which come from package preload in libgemmtune.so
package shim
