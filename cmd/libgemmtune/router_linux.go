package main

/*
#include <stdlib.h>
#include "router.h"

// Go cannot spell const, but router_linux.c passes the shim's arguments to the exported functions.
typedef const gemmtune_call const_call;
typedef const gemmtune_site const_site;
typedef const gemmtune_pointers const_pointers;
*/
import "C"

import (
	"fmt"
	"os"
	"runtime/cgo"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/gemmtune/gemmtune/internal/journal"
	"github.com/gemmtune/gemmtune/internal/preload"
)

// router returns the process's one router.
var router = sync.OnceValue(func() *preload.Router {
	if err := syncEnvironment(); err != nil {
		warn(err)
	}
	return preload.NewRouter(os.Getenv, journalCounter(os.Getenv(preload.JournalVariable)), warn)
})

// warn prints to the standard error, because a program under the preload library has no other way to hear from it.
func warn(err error) { fmt.Fprintf(os.Stderr, "gemmtune: %v\n", err) }

// journalCounter returns a source of counters in a journal's folder. If there is none, the counters are all nil.
func journalCounter(folder string) func(journal.Entry) *atomic.Uint64 {
	countNothing := func(journal.Entry) *atomic.Uint64 { return nil }
	if folder == "" {
		return countNothing
	}
	writer, err := journal.NewWriter(folder)
	if err != nil {
		warn(fmt.Errorf("this process's calls are not counted: %w", err))
		return countNothing
	}

	var warnOnce sync.Once
	return func(entry journal.Entry) *atomic.Uint64 {
		counter, err := writer.Counter(entry)
		if err != nil {
			warnOnce.Do(func() { warn(fmt.Errorf("some calls are not counted: %w", err)) })
		}
		return counter
	}
}

//export gemmtune_go_route
func gemmtune_go_route(call *C.const_call, site *C.const_site) (route *C.gemmtune_route) {
	defer func() {
		if cause := recover(); cause != nil {
			route = cRoute(router().PassOn(preload.Call{}, fmt.Sprintf("internal error: %v", cause)))
		}
	}()
	if call.obstacle != nil {
		return cRoute(router().PassOn(callOf(call), C.GoString(call.obstacle)))
	}
	return cRoute(router().Route(callOf(call), preload.Site{
		Ordinal:   int(site.ordinal),
		Context:   uint64(call.context),
		CuBLASLt:  C.GoString(site.cublaslt),
		Stream:    uintptr(site.stream),
		Capturing: bool(site.capturing),
	}))
}

func callOf(c *C.const_call) preload.Call {
	return preload.Call{
		ImpliedCompute:   c.implied_compute != 0,
		ComputeType:      int(c.compute_type),
		MathMode:         int(c.math_mode),
		Algorithm:        int(c.algorithm),
		TransA:           int(c.trans_a),
		TransB:           int(c.trans_b),
		Batch:            int(c.batch),
		A:                matrixOf(c.a),
		B:                matrixOf(c.b),
		D:                matrixOf(c.d),
		Epilogue:         int(c.epilogue),
		BiasType:         int(c.bias_type),
		ScaleModeA:       int(c.scale_mode_a),
		ScaleModeB:       int(c.scale_mode_b),
		FastAccumulation: c.fast_accumulation != 0,
	}
}

func matrixOf(m C.gemmtune_matrix) preload.Matrix {
	return preload.Matrix{Type: int(m._type), Order: int(m.order), Rows: int(m.rows), Cols: int(m.cols), LD: int(m.ld), Stride: int(m.stride)}
}

// cRoutes holds the copy in C memory of each route. The shim may be using one at any time, so none is freed.
// Equal routes share a copy, so a call that is routed again every second takes no more memory.
var cRoutes = struct {
	sync.Mutex
	of map[preload.Route]*C.gemmtune_route
}{of: map[preload.Route]*C.gemmtune_route{}}

func cRoute(route preload.Route) *C.gemmtune_route {
	cRoutes.Lock()
	defer cRoutes.Unlock()
	if cRoutes.of[route] == nil {
		c := (*C.gemmtune_route)(C.malloc(C.sizeof_gemmtune_route))
		*c = C.gemmtune_route{
			eager:           cStep(route.Eager),
			captured:        cStep(route.Captured),
			lifetime_ns:     C.int64_t(route.Lifetime),
			launch_template: cTemplate(route.Template),
			wants_call:      C.bool(route.WantsCall),
			go_route:        C.uintptr_t(cgo.NewHandle(&route)),
		}
		cRoutes.of[route] = c
	}
	return cRoutes.of[route]
}

var (
	actions = [...]C.gemmtune_action{
		preload.PassOn: C.GEMMTUNE_PASS_ON, preload.Serve: C.GEMMTUNE_SERVE, preload.Refuse: C.GEMMTUNE_REFUSE,
		preload.AskAgain: C.GEMMTUNE_ASK_AGAIN,
	}
	outcomes = [...]C.gemmtune_outcome{
		preload.Served: C.GEMMTUNE_SERVED, preload.Declined: C.GEMMTUNE_DECLINED, preload.Failed: C.GEMMTUNE_SERVE_FAILED,
	}
)

func cStep(step preload.Step) C.gemmtune_step {
	return C.gemmtune_step{action: actions[step.Action], calls: (*C.uint64_t)(unsafe.Pointer(step.Calls))}
}

// cTemplate returns a copy of a template in C memory, or nil for nil.
func cTemplate(t *preload.Template) *C.gemmtune_template {
	if t == nil {
		return nil
	}
	gaps := (*C.gemmtune_gap)(C.malloc(C.size_t(len(t.Gaps)) * C.sizeof_gemmtune_gap))
	for i, gap := range t.Gaps {
		unsafe.Slice(gaps, len(t.Gaps))[i] = C.gemmtune_gap{offset: C.int32_t(gap.Offset), operand: C.int32_t(gap.Operand)}
	}
	c := (*C.gemmtune_template)(C.malloc(C.sizeof_gemmtune_template))
	*c = C.gemmtune_template{
		function:     C.uintptr_t(t.Function),
		blocks:       C.uint32_t(t.Blocks),
		threads:      C.uint32_t(t.Threads),
		shared_bytes: C.uint32_t(t.SharedBytes),
		cluster:      C.uint32_t(t.Cluster),
		pdl:          C.bool(t.PDL),
		alignment:    preload.TemplateAlignment,
		param:        C.CBytes(t.Param),
		param_bytes:  C.uint32_t(len(t.Param)),
		gaps:         gaps,
		gap_count:    C.uint32_t(len(t.Gaps)),
	}
	for i, bytes := range t.Bytes {
		c.operand_bytes[i] = C.uint64_t(bytes)
	}
	return c
}

//export gemmtune_go_serve
func gemmtune_go_serve(route C.uintptr_t, p *C.const_pointers) (outcome C.gemmtune_outcome) {
	defer func() {
		if cause := recover(); cause != nil {
			warn(fmt.Errorf("internal error: %v", cause))
			outcome = C.GEMMTUNE_SERVE_FAILED
		}
	}()
	return outcomes[router().Serve(cgo.Handle(route).Value().(*preload.Route), &preload.Pointers{
		Alpha: p.alpha, Beta: p.beta,
		Operands:             p.operands,
		ResidualHasLayoutOfD: bool(p.residual_has_layout_of_d),
		Stream:               uintptr(p.stream),
	})]
}

//export gemmtune_go_at_exit
func gemmtune_go_at_exit() { router().AtExit() }
