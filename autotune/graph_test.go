package autotune

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// captureFunc captures work on a stream, and returns how to launch the graph and how to destroy it.
type captureFunc = func(stream *device.Stream, enqueue func()) (launch func(*device.Stream), destroy func())

// eachCapture runs a test with our own streams and graphs, and again with those that another library would make.
func eachCapture(t *testing.T, o Options, test func(*testing.T, *Engine, *device.Stream, captureFunc)) {
	t.Run("own", func(t *testing.T) {
		e := open(t, testkit.OpenGPU(t), o)
		test(t, e, testkit.Stream(t, e.Device()), func(stream *device.Stream, enqueue func()) (func(*device.Stream), func()) {
			graph, err := e.Device().(*cuda.Device).Capture(stream, func() error {
				enqueue()
				return nil
			})
			ok(t, err)
			destroy := func() { ok(t, graph.Close()) }
			t.Cleanup(destroy)
			return func(s *device.Stream) { ok(t, graph.Launch(s)) }, destroy
		})
	})
	t.Run("borrowed", func(t *testing.T) {
		foreign := testkit.Foreign{T: t, GPU: testkit.OpenGPU(t)}
		e := open(t, foreign.GPU, o)
		test(t, e, foreign.Stream(e.Device()), foreign.Capture)
	})
}

func allocOn(t *testing.T, stream *device.Stream) func(int) device.Buffer {
	return func(bytes int) device.Buffer { return testkit.Alloc(t, stream, bytes) }
}

// linear is y = x·Wᵀ + b and its gradients, as four GEMMs over shared buffers.
type linear struct {
	shapes   []gemm.Shape
	operands []device.Operands
	want     [][]float64
}

func newLinear(t *testing.T, stream *device.Stream) *linear {
	const tokens, in, out = 200, 136, 72
	forward := testkit.NewProblem(gemm.Shape{M: tokens, N: out, K: in, Type: gemm.BF16, TransB: true, Epilogue: gemm.Bias})
	x, w, bias, dy := forward.A, forward.B, forward.Bias, forward.C
	y := make([]float64, tokens*out)
	dx := make([]float64, tokens*in)
	dw := make([]float64, out*in)
	db := make([]float64, out)
	ones := make([]float32, tokens)
	for i := range tokens {
		ones[i] = 1
		for j := range out {
			y[i*out+j] = float64(bias[j])
			db[j] += float64(dy[i*out+j])
			for k := range in {
				y[i*out+j] += float64(x[i*in+k]) * float64(w[j*in+k])
				dx[i*in+k] += float64(dy[i*out+j]) * float64(w[j*in+k])
				dw[j*in+k] += float64(dy[i*out+j]) * float64(x[i*in+k])
			}
		}
	}
	upload := func(values []float32) device.Buffer {
		buffer, err := device.UploadFloats(stream, gemm.BF16, values)
		ok(t, err)
		return buffer
	}
	X := upload(x)
	W := upload(w)
	DY := upload(dy)
	l := &linear{
		shapes: []gemm.Shape{
			forward.Shape,
			{M: tokens, N: in, K: out, Type: gemm.BF16},
			{M: out, N: in, K: tokens, Type: gemm.BF16, Out: gemm.F32, TransA: true},
			{M: 1, N: out, K: tokens, Type: gemm.BF16, Out: gemm.F32},
		},
		operands: []device.Operands{{A: X, B: W, Bias: upload(bias)}, {A: DY, B: W}, {A: DY, B: X}, {A: upload(ones), B: DY}},
		want:     [][]float64{y, dx, dw, db},
	}
	for i, shape := range l.shapes {
		l.operands[i].C = testkit.Alloc(t, stream, shape.C().Bytes())
	}
	return l
}

func (l *linear) step(t *testing.T, e *Engine, stream *device.Stream, want Source) {
	for i, shape := range l.shapes {
		plan := dispatch(t, e, shape)
		ok(t, plan.Run(stream, l.operands[i]))
		if plan.Source() != want {
			t.Errorf("%v is %s, want %s (unsettled: %v)", shape, plan.Source(), want, plan.Unsettled())
		}
	}
}

// verify checks the four results, and then fills them with NaN, so that the next step must write them again.
func (l *linear) verify(t *testing.T, stream *device.Stream) {
	t.Helper()
	for i, shape := range l.shapes {
		got, err := device.DownloadFloats(stream, shape.C().Type, l.operands[i].C)
		ok(t, errors.Join(err, stream.Fill(l.operands[i].C, 0xff)))
		allowed := map[gemm.Type]float64{gemm.BF16: 0x1p-7, gemm.F32: 1e-5}[shape.C().Type]
		for j, want := range l.want[i] {
			if within := math.Abs(float64(got[j])-want) <= allowed*(math.Abs(want)+2); !within {
				t.Fatalf("%s[%d] is %g, want %g", []string{"y", "dX", "dW", "db"}[i], j, got[j], want)
			}
		}
	}
}

func TestALinearLayerMatchesFP64ColdAndWarm(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		db := tempDB(t)
		for _, source := range []Source{Tuned, Cached} {
			e := open(t, dev, Options{DB: db})
			stream := testkit.Stream(t, e.Device())
			layer := newLinear(t, stream)
			layer.step(t, e, stream, source)
			layer.verify(t, stream)
			for _, shape := range layer.shapes {
				settled(t, e, shape)
			}
		}
	})
}

// In the cold case, every shape is raced in the middle of the capture. In the warm case, the decisions are stored,
// but no kernel has been loaded before the capture.
func TestALinearLayerMatchesFP64InAGraph(t *testing.T) {
	warm := tempDB(t)
	for _, test := range []struct {
		name     string
		options  Options
		source   Source
		prepared bool
	}{
		{name: "cold", options: Options{DB: warm, Force: true}, source: Tuned},
		{name: "warm", options: Options{DB: warm}, source: Cached},
		{name: "prepared", options: Options{DB: warm}, source: Cached, prepared: true},
	} {
		t.Run(test.name, func(t *testing.T) {
			eachCapture(t, test.options, func(t *testing.T, e *Engine, stream *device.Stream, capture captureFunc) {
				layer := newLinear(t, stream)
				if test.prepared {
					_, err := e.Prepare(t.Context(), layer.shapes, stream)
					ok(t, err)
				}
				launch, _ := capture(stream, func() { layer.step(t, e, stream, test.source) })
				for range 2 {
					launch(stream)
					layer.verify(t, stream)
				}
			})
		})
	}
}

func TestACaptureSurvivesOtherGoroutinesAndMisuse(t *testing.T) {
	refused := func(err error) error {
		if errors.Is(err, device.ErrCapturing) {
			return nil
		}
		return fmt.Errorf("got %w, want a refusal", err)
	}
	var borrowed bool
	disturbances := map[string]func(e *Engine, captured *device.Stream, input device.Buffer) error{
		"a race": func(e *Engine, _ *device.Stream, _ device.Buffer) error {
			plan, err := e.Dispatch(gemm.Shape{M: 40, N: 1000, K: 520, Type: gemm.F16})
			if err != nil {
				return err
			}
			return plan.Unsettled()
		},
		"a release": func(e *Engine, _ *device.Stream, _ device.Buffer) error {
			_, err := e.Device().Memory().Release()
			return err
		},
		"a reader": func(e *Engine, _ *device.Stream, input device.Buffer) error {
			other, err := e.Device().NewStream()
			if err != nil {
				return err
			}
			// Only a capture of ours marks the stream's earlier work, for a reader to wait for.
			err = other.Download(make([]byte, 2), input)
			if borrowed {
				err = refused(err)
			}
			return errors.Join(err, other.Close())
		},
		"a wait": func(e *Engine, s *device.Stream, input device.Buffer) error {
			return errors.Join(
				refused(s.Sync()),
				refused(s.Close()),
				refused(e.Close()),
				refused(s.Free(input)),
				refused(s.Download(make([]byte, 2), input)),
			)
		},
		"an upload": func(_ *Engine, s *device.Stream, input device.Buffer) error {
			return refused(s.Upload(input, []byte{0}))
		},
	}
	runs := [][]string{{"a race", "a release", "a reader", "a wait", "an upload"}}
	for _, name := range runs[0] {
		runs = append(runs, []string{name})
	}
	for _, names := range runs {
		t.Run(strings.Join(names, ", "), func(t *testing.T) {
			eachCapture(t, splitInWorkspace, func(t *testing.T, e *Engine, stream *device.Stream, capture captureFunc) {
				plan := prepareSplit(t, e, stream)
				o := countingOperands(t, stream, splitShape, allocOn(t, stream))
				borrowed = strings.HasSuffix(t.Name(), "borrowed")
				cached, err := stream.Alloc(64 << 20)
				ok(t, errors.Join(err, stream.Free(cached)))
				launch, _ := capture(stream, func() {
					ok(t, plan.Run(stream, o))
					for _, name := range names {
						done := make(chan error)
						go func() { done <- disturbances[name](e, stream, o.A) }()
						ok(t, <-done)
					}
					ok(t, plan.Run(stream, o))
				})
				if err := stream.Sync(); err != nil { // the refused upload leaves its error for Sync
					ok(t, refused(err))
				}
				launch(stream)
				wantCount(t, stream, splitShape, o, 2)
			})
		})
	}
}

func TestGraphsKeepTheirOwnWorkspacesForLife(t *testing.T) {
	eachCapture(t, splitInWorkspace, func(t *testing.T, e *Engine, stream *device.Stream, capture captureFunc) {
		plan := prepareSplit(t, e)
		memory := e.Device().Memory()
		var launches []func(*device.Stream)
		var destroys []func()
		replays := []*device.Stream{testkit.Stream(t, e.Device()), testkit.Stream(t, e.Device())}
		operands := []device.Operands{
			countingOperands(t, stream, splitShape, allocOn(t, stream)),
			countingOperands(t, stream, splitShape, allocOn(t, stream)),
		}
		ok(t, stream.Fill(operands[1].A, 0)) // so that a shared workspace would mix ones and zeros
		before := memory.Stats().Used
		for i, o := range operands {
			launch, destroy := capture(stream, func() {
				for range 50 {
					ok(t, plan.Run(stream, o))
				}
			})
			launches = append(launches, launch)
			destroys = append(destroys, destroy)
			ok(t, replays[i].Adopt(o.C))
		}

		dispatch(t, e, small)
		_, err := memory.Release()
		ok(t, err)
		if memory.Stats().Used != before+2*plan.Workspace() {
			t.Errorf("the graphs hold %d bytes, and each needs %d", memory.Stats().Used-before, plan.Workspace())
		}
		for range 10 {
			launches[0](replays[0])
			launches[1](replays[1])
		}
		destroys[0]() // with its launches still in flight
		destroys[1]()
		wantCount(t, replays[0], splitShape, operands[0], 500)
		wantCount(t, replays[1], splitShape, operands[1], 0)
		for deadline := time.Now().Add(10 * time.Second); memory.Stats().Used != before; time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("the graphs still hold %d bytes", memory.Stats().Used-before)
			}
		}
	})
}

func TestACaptureOnAFullDeviceStillGetsTheWinner(t *testing.T) {
	var log strings.Builder
	options := splitInWorkspace
	options.Logger = new(zerolog.New(&log))
	eachCapture(t, options, func(t *testing.T, e *Engine, stream *device.Stream, capture captureFunc) {
		plan := prepareSplit(t, e, stream)
		o := countingOperands(t, stream, splitShape, allocOn(t, stream))
		memory := e.Device().Memory()
		other := testkit.Stream(t, e.Device())
		cached, err := other.Alloc(64 << 20)
		ok(t, errors.Join(err, other.Free(cached)))
		memory.SetLimit(memory.Stats().Reserved)
		launch, _ := capture(stream, func() { ok(t, plan.Run(stream, o)) })
		launch(stream)
		wantCount(t, stream, splitShape, o, 1)
		if strings.Contains(log.String(), slowerKernelWarning) {
			t.Errorf("the graph has another kernel, after %+v", memory.Stats())
		}
	})
}

func TestAGraphIsOrderedAndCheckedLikeItsWork(t *testing.T) {
	gpu := testkit.OpenGPU(t)
	e := open(t, gpu, splitInWorkspace)
	stream := testkit.Stream(t, e.Device())
	producer := testkit.Stream(t, e.Device())
	plan := prepareSplit(t, e)
	o := countingOperands(t, producer, splitShape, func(bytes int) device.Buffer {
		b, err := producer.Alloc(bytes)
		ok(t, err)
		return b
	})
	ok(t, stream.Adopt(o.C))
	graph, err := gpu.Capture(stream, func() error { return plan.Run(stream, o) })
	ok(t, err)

	// The second launch must wait for the late Fill, and so adds nothing to C.
	ok(t, graph.Launch(stream))
	ok(t, testkit.Delayer(t, gpu)(producer, 50*time.Millisecond))
	ok(t, producer.Fill(o.A, 0))
	ok(t, graph.Launch(stream))
	wantCount(t, stream, splitShape, o, 1)

	testkit.Is(t, graph.Launch(producer), device.ErrNotOwned)
	ok(t, producer.Free(o.B))
	testkit.Is(t, graph.Launch(stream), device.ErrFreed)
	testkit.Is(t, producer.Sync(), device.ErrNotOwned)
	testkit.Is(t, stream.Sync(), device.ErrFreed)
	ok(t, graph.Close())

	empty, err := gpu.Capture(stream, func() error { return nil })
	ok(t, err)
	_, err = gpu.Capture(stream, func() error {
		testkit.Is(t, empty.Launch(stream), device.ErrCapturing)
		return nil
	})
	ok(t, err)
	testkit.Is(t, stream.Sync(), device.ErrCapturing)

	failure := errors.New("the caller gave up")
	_, err = gpu.Capture(stream, func() error { return failure })
	testkit.Is(t, err, failure)
	ok(t, stream.Sync())
}
