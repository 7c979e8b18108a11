package autotune

import (
	"testing"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/host"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

func TestOperandsOffByOneElementStillMultiply(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		multiply(t, dispatch(t, open(t, dev, Options{}), small), 2, 0.5, 2)
	})
}

func TestRunRefusesBadOperandsAndShapes(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		e := open(t, dev, Options{})
		stream := testkit.Stream(t, dev)
		plan := dispatch(t, e, small)
		good := testkit.NewProblem(small).Upload(t, stream, 0, 1, 0)
		short := good
		short.B = good.B.Slice(0, 100)
		testkit.Is(t, plan.Run(stream, short), device.ErrInvalidOperand, "16x64x128:bf16:nt", "B has 100 bytes and needs 16384")
		testkit.Is(t, plan.Run(nil, good), device.ErrInvalidOperand, "nil")
		testkit.Is(t, stream.Sync(), device.ErrInvalidOperand, "B has 100 bytes")

		closed := testkit.Stream(t, dev)
		ok(t, closed.Close())
		testkit.Is(t, plan.Run(closed, good), device.ErrClosed)

		_, err := e.Dispatch(withM(small, -1))
		testkit.Is(t, err, gemm.ErrInvalidShape, "M is -1")
	})
}

func TestRunRefusesAnotherDevicesStream(t *testing.T) {
	plan := dispatch(t, open(t, testkit.OpenGPU(t), Options{}), small)
	stream := testkit.Stream(t, host.Open())
	testkit.Is(t, plan.Run(stream, device.Operands{}), device.ErrInvalidOperand, "on host")
	testkit.Is(t, stream.Sync(), device.ErrInvalidOperand)
}
