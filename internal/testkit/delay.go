package testkit

import (
	"testing"
	"time"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
)

// spinPTX is the spin kernel, whose parameter is a [Spin]. It loops until its time is up or its flag is set, and
// then sets the flag itself.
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
	// For is how long the kernel runs.
	For time.Duration
	// Flag, if not zero, is the address of a [cuda.Flag]. Setting the flag ends the kernel early, and the kernel
	// sets the flag when it ends.
	Flag uintptr
}

// SpinKernel loads a kernel that does nothing but take time, and unloads it when the test ends.
func SpinKernel(t testing.TB, gpu *cuda.Device) cuda.Kernel[Spin] {
	t.Helper()
	kernel, module := LoadSpin(t, gpu)
	t.Cleanup(func() { OK(t, module.Close()) })
	return kernel
}

// LoadSpin is like [SpinKernel], but returns the module for the caller to close.
func LoadSpin(t testing.TB, gpu *cuda.Device) (cuda.Kernel[Spin], *cuda.Module) {
	t.Helper()
	kernel, module, err := NewSpin(gpu)
	OK(t, err)
	return kernel, module
}

// NewSpin is like [LoadSpin], but returns an error, so that code outside a test can call it.
func NewSpin(gpu *cuda.Device) (kernel cuda.Kernel[Spin], module *cuda.Module, err error) {
	module, err = gpu.LoadModule([]byte(spinPTX))
	if err != nil {
		return kernel, module, err
	}
	kernel, err = cuda.FindKernel[Spin](module, "spin")
	return kernel, module, err
}

// Delayer returns a function that delays a stream of the device by a given time. On a GPU the function enqueues the
// spin kernel, and on the host device it sleeps.
func Delayer(t testing.TB, dev device.Device) func(*device.Stream, time.Duration) error {
	t.Helper()
	gpu, isGPU := dev.(*cuda.Device)
	if !isGPU {
		return func(_ *device.Stream, d time.Duration) error {
			time.Sleep(d)
			return nil
		}
	}
	kernel := SpinKernel(t, gpu)
	return func(s *device.Stream, d time.Duration) error {
		return kernel.Launch(s, cuda.Grid{Blocks: 1, Threads: 1}, Spin{For: d})
	}
}

// holdTimeout is the time after which [Hold] unblocks a stream that has not been released.
const holdTimeout = 10 * time.Second

// Hold blocks a GPU's stream until release is called. A test uses it to prove that some call does not wait for the
// stream. A call that does wait makes the hold time out, and release then fails the test.
func Hold(t testing.TB, kernel cuda.Kernel[Spin], stream *device.Stream) (release func()) {
	t.Helper()
	flag, err := stream.Device().(*cuda.Device).NewFlag()
	OK(t, err)
	t.Cleanup(func() {
		flag.Store(1)
		_ = flag.Close() // it fails if the test has closed the device
	})

	OK(t, kernel.Launch(stream, cuda.Grid{Blocks: 1, Threads: 1}, Spin{For: holdTimeout, Flag: flag.Addr()}))
	return func() {
		t.Helper()
		if flag.Load() != 0 {
			t.Fatal("the host waited for a stream that was held")
		}
		flag.Store(1)
	}
}
