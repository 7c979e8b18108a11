package testkit

import (
	"testing"
	"time"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
)

// spinPTX spins until a flag is set or its nanoseconds are up, and then sets the flag.
const spinPTX = `
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin(.param .align 8 .b8 p[16]) {
	.reg .u64 flag, end, now;
	.reg .u32 set;
	.reg .pred watch, more;
	ld.param.u64 end, [p];
	ld.param.u64 flag, [p+8];
	setp.ne.u64 watch, flag, 0;
	mov.u32 set, 0;
	mov.u64 now, %globaltimer;
	add.u64 end, end, now;
again:
	@watch ld.volatile.u32 set, [flag];
	mov.u64 now, %globaltimer;
	setp.eq.u32 more, set, 0;
	setp.lt.and.u64 more, now, end, more;
	@more bra again;
	@watch st.volatile.u32 [flag], 1;
	ret;
}`

// Spin is the parameter of the kernel that [SpinKernel] returns.
type Spin struct {
	For  time.Duration
	Flag uintptr // if not zero, ends the spin early when set, and is set when it ends
}

// SpinKernel returns a kernel that only takes time, for the length of a test.
func SpinKernel(t testing.TB, gpu *cuda.Device) cuda.Kernel[Spin] {
	t.Helper()
	kernel, module := LoadSpin(t, gpu)
	t.Cleanup(func() { OK(t, module.Close()) })
	return kernel
}

// LoadSpin returns that kernel and its module.
func LoadSpin(t testing.TB, gpu *cuda.Device) (cuda.Kernel[Spin], *cuda.Module) {
	t.Helper()
	kernel, module, err := NewSpin(gpu)
	OK(t, err)
	return kernel, module
}

// NewSpin is [LoadSpin] for a process that runs no test.
func NewSpin(gpu *cuda.Device) (kernel cuda.Kernel[Spin], module *cuda.Module, err error) {
	if module, err = gpu.LoadModule([]byte(spinPTX)); err == nil {
		kernel, err = cuda.FindKernel[Spin](module, "spin")
	}
	return kernel, module, err
}

// Delayer returns a function that makes a stream of the device take a while longer.
func Delayer(t testing.TB, dev device.Device) func(*device.Stream, time.Duration) error {
	t.Helper()
	gpu, ok := dev.(*cuda.Device)
	if !ok {
		return func(_ *device.Stream, d time.Duration) error { time.Sleep(d); return nil }
	}
	kernel := SpinKernel(t, gpu)
	return func(s *device.Stream, d time.Duration) error {
		return kernel.Launch(s, cuda.Grid{Blocks: 1, Threads: 1}, Spin{For: d})
	}
}

// Hold stops a GPU's stream until release is called. That fails the test if the hold had to give up
// first, as it must if the caller has waited for the stream.
func Hold(t testing.TB, kernel cuda.Kernel[Spin], stream *device.Stream) (release func()) {
	t.Helper()
	flag, err := stream.Device().(*cuda.Device).NewFlag()
	OK(t, err)
	t.Cleanup(func() { flag.Store(1); _ = flag.Close() }) // the device may have been closed
	OK(t, kernel.Launch(stream, cuda.Grid{Blocks: 1, Threads: 1}, Spin{For: 10 * time.Second, Flag: flag.Addr()}))
	return func() {
		t.Helper()
		if flag.Load() != 0 {
			t.Fatal("the host waited for a stream that was held")
		}
		flag.Store(1)
	}
}
