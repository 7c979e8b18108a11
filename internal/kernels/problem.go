package kernels

// Problem mirrors the struct in pack.h.
type Problem struct {
	M, N, K, Batch            int64
	LDA, LDB, LDC             int64
	StrideA, StrideB, StrideC int64
	Multiprocessors, Splits   int64
	Raster, Swizzle, PDL      int64
}

// Operands mirrors the struct in pack.h.
type Operands struct {
	A, B, C, Residual, Bias, Workspace, Stream uintptr
	Alpha, Beta                                float32
}

// TiledProblem mirrors Params in sm80.cuh.
type TiledProblem struct {
	Problem
	Operands
	TilesM, TilesN, KPerSplit int32
}
