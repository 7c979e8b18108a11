package autotune

import (
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/catalog"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/candidates/simt"
	"github.com/gemmtune/gemmtune/internal/cublaslt"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

func TestRealignedPiecesMatchFP64(t *testing.T) {
	e := open(t, openModernGPU(t), Options{MaxWorkspace: 96 << 10})
	for _, key := range []string{
		"301x203x77:bf16:nt:epilogue=bias", "301x64x203:f16:nn", "301x72x199:bf16:tn",
		"67x45x51:bf16:nn:batch=13", "131x203x35:tf32:nt",
	} {
		shape, err := gemm.Parse(key)
		ok(t, err)
		cutIntoPieces := false
		for _, beta := range []float32{0, 1} {
			for name := range everyCandidate(t, e, testkit.NewProblem(shape), 0.5, beta) {
				cutIntoPieces = cutIntoPieces || strings.HasPrefix(name, "realign/starts_")
			}
		}
		if !cutIntoPieces {
			t.Errorf("%s was not cut into pieces", key)
		}
	}
}

func TestMisalignedOperandsAreRealignedBeforeTheFallbackIsTried(t *testing.T) {
	changeProvider(t, &simt.Spec, func(p *family.Provider) error {
		p.Build = func(gemm.Shape, candidates.Candidate) (candidates.Kernel, error) {
			return failing(errors.New("the fallback ran")), nil
		}
		return nil
	})
	shape := gemm.Shape{M: 136, N: 264, K: 520, Type: gemm.BF16, Epilogue: gemm.Bias}
	// An untimed plan has no finalists that could take the operands.
	for _, o := range []Options{{OnMiss: Untimed}, {OnMiss: Untimed, CuBLASLt: Off}} {
		var log strings.Builder
		o.Logger = new(zerolog.New(&log))
		plan := dispatch(t, open(t, openModernGPU(t), o), shape)
		for skew := 2; skew < 16; skew += 2 {
			multiply(t, plan, skew, 1, 1)
		}
		if !strings.Contains(log.String(), slowerKernelWarning) {
			t.Errorf("%s took the operands itself, so the test shows nothing", plan.Winner())
		}
	}
}

func TestExcludingACandidateExcludesItsRealignedForms(t *testing.T) {
	wrapped := cache.Entrant{Family: "realign", Name: "starts_1x128x64+cutlass:sm90_x_pdl"}
	for pattern, excludes := range map[string]bool{
		"cutlass": true, "sm90_*": true, "*_pdl": true, "realign/*": true,
		"cublaslt": false,
	} {
		if got := (&catalog.Catalog{Exclude: []string{pattern}}).Excludes(wrapped); got != excludes {
			t.Errorf("%s excludes it: %t", pattern, got)
		}
	}
}

// Each launch rotates the rows that the previous launch wrote, and overwrites those that the previous launch read.
func TestPDLKernelsWaitInADependentChain(t *testing.T) {
	const width, launches = 2048, 200
	e := open(t, openModernGPU(t), Options{CuBLASLt: Off})
	shape := gemm.Shape{M: 8, N: width, K: width, Type: gemm.BF16, TransB: true}.Canonical()
	if e.Features().Capability.Major != 9 {
		t.Skip("only Hopper's kernels have PDL")
	}
	stream := testkit.Stream(t, e.Device())
	upload := func(count int, value func(i int) int) device.Buffer {
		values := make([]float32, count)
		for i := range values {
			values[i] = float32(value(i))
		}
		buffer, err := device.UploadFloats(stream, gemm.BF16, values)
		ok(t, err)
		return buffer
	}
	const shift = 333 // so that each block reads what a distant block wrote
	start := func(i int) int { return i % 251 }
	rotation := upload(width*width, func(i int) int {
		if i%width == (i/width+shift)%width {
			return 1
		}
		return 0
	})
	hold := testkit.SpinKernel(t, e.Device().(*cuda.Device))
	chained := map[string]bool{}

	var overlapped []cache.Entrant
	for entrant := range e.tuner.Catalog.Offers(shape) {
		if entrant.Outcome == "" {
			kernel, err := e.tuner.Catalog.Build(shape, entrant.Entrant)
			ok(t, errors.Join(err, kernel.Release()))
			for _, c := range kernel.Overlapped {
				overlapped = append(overlapped, cache.Entrant{Family: entrant.Family, Name: c.Name, Params: c.Params})
			}
		}
	}
	for _, entrant := range overlapped {
		kernel, err := e.tuner.Catalog.Build(shape, entrant)
		ok(t, err)
		o := device.Operands{A: upload(shape.M*width, start), B: rotation, C: testkit.Alloc(t, stream, shape.C().Bytes())}
		ok(t, launch(kernel, stream, o)) // to load it
		release := testkit.Hold(t, hold, stream)
		for range launches {
			ok(t, launch(kernel, stream, o))
			o.A, o.C = o.C, o.A
		}
		release()
		got, err := device.DownloadFloats(stream, gemm.BF16, o.A)
		ok(t, errors.Join(err, kernel.Release()))
		for i, x := range got {
			if want := start(i/width*width + (i+launches*shift)%width); x != float32(want) {
				t.Fatalf("%s: element %d is %g, want %d", entrant.FullName(), i, x, want)
			}
		}
		chained[entrant.Family] = true
	}
	if !chained["cutlass"] || !chained["skinny"] {
		t.Errorf("only %v were tried", chained)
	}
}

func TestACheckReachesBeyondTheHeuristicsList(t *testing.T) {
	gpu := openModernGPU(t)
	openCuBLASLt(t, gpu)
	e := open(t, gpu, Options{})
	shape := gemm.Shape{M: 2312, N: 2568, K: 1032, Type: gemm.BF16, TransB: true}.Canonical()
	var offered []string
	for entrant := range e.tuner.Catalog.Offers(shape) {
		offered = append(offered, entrant.FullName())
	}
	verdicts, err := e.Check(t.Context(), shape)
	ok(t, err)
	for _, v := range verdicts {
		ok(t, v.Err)
	}
	isNeighbour := func(v Verdict) bool {
		return strings.HasPrefix(v.Candidate, "cublaslt/") && !slices.Contains(offered, v.Candidate)
	}
	if !slices.ContainsFunc(verdicts, isNeighbour) {
		t.Errorf("cuBLASLt has no neighbours among %v", verdicts)
	}
}

// On Hopper, the heuristic's list for some of these has only clusters of over two blocks.
func TestTheDefaultOfASmallShapeIsCuBLASLtsAndIsRight(t *testing.T) {
	gpu := openModernGPU(t)
	openCuBLASLt(t, gpu)
	e := open(t, gpu, Options{OnMiss: Untimed})
	random := rand.New(rand.NewPCG(3, 4))
	side := func(most int) int { return 8 * (1 + random.IntN(most/8)) }
	for i := range 120 {
		shape := gemm.Shape{M: side(264), N: side(264), K: side(520), Type: gemm.BF16, TransA: i&1 != 0, TransB: i&2 != 0}
		plan := dispatch(t, e, shape)
		multiply(t, plan, 0, -0.75, float32(i%3))
		if plan.Entrant().Family != "cublaslt" {
			t.Errorf("%v runs %s", shape, plan.Winner())
		}
	}
}

// cublasltParams is what the Params of a cuBLASLt candidate hold.
type cublasltParams struct {
	Algo   cublaslt.Algo   `json:"algo"`
	Config cublaslt.Config `json:"config"`
}

func decodeParams(t *testing.T, text string) (params cublasltParams) {
	t.Helper()
	ok(t, json.Unmarshal([]byte(text), &params))
	return params
}

func (p cublasltParams) candidate() candidates.Candidate {
	text, _ := json.Marshal(p) // it cannot fail, because every field is a number
	return candidates.Candidate{Params: string(text)}
}

func (p cublasltParams) hasLargeCluster() bool {
	small := []uint16{cublaslt.Cluster1x1, cublaslt.Cluster2x1, cublaslt.Cluster1x2}
	return p.Config.UsesClusters() && !slices.Contains(small, p.Config.Cluster)
}

// suggestions returns the heuristic's list for a shape, straight from the library.
func suggestions(t *testing.T, handle *cublaslt.Handle, shape gemm.Shape, allowed cublaslt.Reduction) []cublasltParams {
	t.Helper()
	matmul, err := handle.NewMatmul(shape)
	ok(t, err)
	algos, err := matmul.Heuristic(cublaslt.Workspace, allowed)
	ok(t, errors.Join(err, matmul.Close()))
	var list []cublasltParams
	for _, algo := range algos {
		config, err := handle.Config(&algo)
		ok(t, err)
		list = append(list, cublasltParams{Algo: algo, Config: config})
	}
	return list
}

// openWholeHopper skips a test unless the heuristic's large clusters are allowed, and no others.
func openWholeHopper(t *testing.T) *cuda.Device {
	gpu := testkit.OpenGPU(t)
	if p := gpu.Properties(); p.Capability.Major != 9 || p.MPS {
		t.Skip("this needs a Hopper GPU without MPS")
	}
	return gpu
}

// ordinaryShapes returns aligned shapes from real models. On an H100, the first one's first choice has a large cluster.
func ordinaryShapes(t *testing.T) []gemm.Shape {
	var shapes []gemm.Shape
	for _, key := range []string{
		"384x3072x8192:bf16:nt", "384x3072x3072:f16:nt", "32x9216x3072:f16:nt", "2304x768x16384:bf16:tn",
		"1x768x3072:bf16:nt", "16x4096x4096:bf16:nt", "128x4096x4096:bf16:nt", "1024x768x768:bf16:nn",
	} {
		shape, err := gemm.Parse(key)
		ok(t, err)
		shapes = append(shapes, shape.Canonical())
	}
	return shapes
}

func TestTheDefaultOfAnOrdinaryShapeIsTheFirstChoiceBitForBit(t *testing.T) {
	gpu := openWholeHopper(t)
	handle := openCuBLASLt(t, gpu)
	e := open(t, gpu, Options{OnMiss: Untimed})
	r := newRepeater(t, e.Device())
	for _, shape := range ordinaryShapes(t) {
		first := suggestions(t, handle, shape, cublaslt.AnyReduction)[0]
		plan := dispatch(t, e, shape)
		if got := decodeParams(t, plan.Entrant().Params); got != first {
			t.Errorf("%v runs %+v, and the first choice is %+v", shape, got, first)
		}

		matmul, err := handle.NewMatmul(shape)
		ok(t, err)
		asFrameworksDo := func(stream *device.Stream, o device.Operands) error {
			return stream.WithWorkspace(cublaslt.Workspace, func(workspace device.Buffer) error {
				return matmul.Run(stream, &first.Algo, o, workspace)
			})
		}
		if r.digest(t, shape, plan.Run, 1) != r.digest(t, shape, asFrameworksDo, 1) {
			t.Errorf("%v gives other bits than the first choice", shape)
		}
		ok(t, matmul.Close())
	}
}

// The family seldom asks the heuristic for this list, on the assumption that the unrestricted one contains it.
func TestEverySuggestionWithFP32PartialSumsIsOffered(t *testing.T) {
	gpu := openWholeHopper(t)
	handle := openCuBLASLt(t, gpu)
	family := open(t, gpu, Options{}).families.Member("cublaslt")
	for _, shape := range ordinaryShapes(t) {
		offers, err := family.Offer(shape)
		ok(t, err)
		for _, want := range suggestions(t, handle, shape, cublaslt.ReduceComputeType) {
			isWanted := func(c candidates.Candidate) bool { return decodeParams(t, c.Params) == want }
			mayMeetSplitKBug := shape.K%max(int(want.Config.SplitK), 1) != 0
			if !mayMeetSplitKBug && !slices.ContainsFunc(offers, isWanted) {
				t.Errorf("%v lacks %+v", shape, want.Config)
			}
		}
	}
}

func TestAStoredLargeClusterBuildsOnlyIfTheHeuristicSuggestsIt(t *testing.T) {
	gpu := openWholeHopper(t)
	handle := openCuBLASLt(t, gpu)
	family := open(t, gpu, Options{}).families.Member("cublaslt")
	built, refused := 0, 0
	var large []cublasltParams
	for _, shape := range ordinaryShapes(t) {
		list := suggestions(t, handle, shape, cublaslt.AnyReduction)
		if list[0].hasLargeCluster() {
			large = append(large, list[0])
			ofAnotherVersion := cublasltParams{Algo: cublaslt.Algo{7, 7, 7}, Config: list[0].Config}
			kernel, err := family.Build(shape, ofAnotherVersion.candidate())
			ok(t, errors.Join(err, kernel.Release()))
			built++
		}

		list = append(list, suggestions(t, handle, shape, cublaslt.ReduceComputeType)...)
		for _, seed := range large {
			if !slices.ContainsFunc(list, func(p cublasltParams) bool { return p.Config == seed.Config }) {
				_, err := family.Build(shape, seed.candidate())
				testkit.Is(t, err, candidates.ErrUnsupported, "over two blocks")
				refused++
			}
		}
	}
	if built == 0 || refused == 0 {
		t.Errorf("%d were built and %d refused, so the test shows too little", built, refused)
	}
}

func TestTheDefaultOfAThinShapeIsRight(t *testing.T) {
	gpu := openModernGPU(t)
	openCuBLASLt(t, gpu)
	e := open(t, gpu, Options{OnMiss: Untimed})
	random := rand.New(rand.NewPCG(5, 6))
	for i := range 32 {
		shape := gemm.Shape{
			M:      1 + random.IntN(8<<(i%4)),
			N:      8 * (1 + random.IntN(384)),
			K:      8 * (1 + random.IntN(512)),
			Type:   gemm.BF16,
			TransB: i&4 == 0,
		}
		if i&8 != 0 {
			shape.M, shape.N = shape.N, shape.M
		}
		multiply(t, dispatch(t, e, shape), 0, -0.75, float32(i%3))
	}
}

func TestASearchMakesNoClusterOfOverTwoBlocks(t *testing.T) {
	gpu := openModernGPU(t)
	openCuBLASLt(t, gpu)
	family := open(t, gpu, Options{}).families.Member("cublaslt")
	seen := 0
	for _, shape := range []gemm.Shape{
		{M: 46400, N: 46400, K: 8, Type: gemm.BF16},
		{M: 384, N: 3072, K: 8192, Type: gemm.BF16, TransB: true},
	} {
		offers, err := family.Offer(shape.Canonical())
		ok(t, err)
		for _, offer := range offers {
			if offer.Declined != "" {
				continue
			}
			kernel, err := family.Build(shape.Canonical(), offer)
			ok(t, err)
			for _, c := range kernel.Neighbours(256) {
				seen++
				if decodeParams(t, c.Params).hasLargeCluster() {
					t.Errorf("%s has the neighbour %s", offer.Name, c.Name)
				}
				hides := func(other candidates.Candidate) bool { return other.Name == c.Name && other != c }
				if slices.ContainsFunc(offers, hides) {
					t.Errorf("the neighbour %s has the name of another algorithm", c.Name)
				}
			}
			ok(t, kernel.Release())
		}
	}
	if seen == 0 {
		t.Error("there were no neighbours")
	}
}
