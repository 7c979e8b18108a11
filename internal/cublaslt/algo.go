package cublaslt

import (
	"errors"
	"unsafe"

	"github.com/gemmtune/gemmtune/internal/dl"
)

// Algo is a cublasLtMatmulAlgo_t. It may be stored, but holds for one library version only.
type Algo [8]uint64

// Reduction is a way of adding split-K partial sums. The values are bits, to be or-ed into a set.
type Reduction uint32

// The reductions. Zero means that K is not split.
const (
	ReduceInPlace     Reduction = 1 // in C itself, and so in C's type
	ReduceComputeType Reduction = 2 // in FP32, in the workspace
	ReduceOutputType  Reduction = 4 // in C's type, in the workspace
)

// Config is what the library tells of an algorithm. Unlike an [Algo], it means the same in every
// version.
type Config struct {
	ID        int32     `json:"id"`
	Tile      uint32    `json:"tile"`
	Stages    uint32    `json:"stages"`
	Cluster   uint16    `json:"cluster"`
	Inner     uint16    `json:"inner"`
	SplitK    int32     `json:"split_k"`
	Reduction Reduction `json:"reduction"`
	Swizzle   uint32    `json:"swizzle"`
	Custom    uint32    `json:"custom"`
}

// Config returns an algorithm's configuration.
func (h *Handle) Config(algo *Algo) (Config, error) {
	var c Config
	err := errors.Join(
		get(h, h.algoConfig, algo, configID, &c.ID),
		get(h, h.algoConfig, algo, configTile, &c.Tile),
		get(h, h.algoConfig, algo, configStages, &c.Stages),
		get(h, h.algoConfig, algo, configCluster, &c.Cluster),
		get(h, h.algoConfig, algo, configInner, &c.Inner),
		get(h, h.algoConfig, algo, configSplitK, &c.SplitK),
		get(h, h.algoConfig, algo, configReduction, &c.Reduction),
		get(h, h.algoConfig, algo, configSwizzle, &c.Swizzle),
		get(h, h.algoConfig, algo, configCustom, &c.Custom),
	)
	return c, err
}

// Alignment returns the bytes to which an algorithm needs every matrix aligned.
func (h *Handle) Alignment(algo *Algo) (int, error) {
	var most uint32
	for _, attribute := range []uintptr{capAlignA, capAlignB, capAlignC, capAlignD} {
		var bytes uint32
		if err := get(h, h.algoCap, algo, attribute, &bytes); err != nil {
			return 0, err
		}
		most = max(most, bytes)
	}
	return int(most), nil
}

// get reads an attribute. T must have the size that the header gives it.
func get[T any](h *Handle, getter *dl.Func, algo *Algo, attribute uintptr, value *T) error {
	var written uintptr
	return h.call(getter, uintptr(unsafe.Pointer(algo)), attribute,
		uintptr(unsafe.Pointer(value)), unsafe.Sizeof(*value), uintptr(unsafe.Pointer(&written)))
}

// Heuristic returns the library's choices for the shape, best first, that stay within a workspace
// and a set of reductions.
func (m *Matmul) Heuristic(maxWorkspace int, allowed Reduction) ([]Algo, error) {
	h := m.h
	var pref uintptr
	if err := h.call(h.prefCreate, uintptr(unsafe.Pointer(&pref))); err != nil {
		return nil, err
	}
	defer h.prefDestroy.Call(pref)
	if err := errors.Join(set(h, h.prefSet, pref, prefWorkspace, uint64(maxWorkspace)), set(h, h.prefSet, pref, prefReduction, allowed)); err != nil {
		return nil, err
	}

	var results [64]heuristicResult // far more than the eight that it has been seen to return
	var count int32
	err := h.call(h.heuristic, h.handle, m.desc, m.left, m.right, m.out, m.out, pref,
		uintptr(len(results)), uintptr(unsafe.Pointer(&results)), uintptr(unsafe.Pointer(&count)))
	if err != nil {
		return nil, err
	}
	var algos []Algo
	for _, result := range results[:count] {
		if result.status == 0 {
			algos = append(algos, result.algo)
		}
	}
	return algos, nil
}

// Check asks whether an algorithm can run the shape on this GPU, and returns its workspace.
func (m *Matmul) Check(algo *Algo) (workspace int, err error) {
	var result heuristicResult
	err = m.h.call(m.h.algoCheck, m.h.handle, m.desc, m.left, m.right, m.out, m.out,
		uintptr(unsafe.Pointer(algo)), uintptr(unsafe.Pointer(&result)))
	return int(result.workspace), err
}
