package rig

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
)

// graphs holds the CUDA graphs that a scratch has captured. A graph holds one group of launches:
//
//	spacer | launch, spacer | launch, spacer | …
//
// It is launched behind the timer's gate, as an eager group is.
type graphs struct {
	replays map[replayKey]*cuda.Graph
	// overheads has the time of a graph of the spacers alone, for each number of launches.
	overheads map[int]time.Duration
}

// replayKey is everything that a captured graph depends on.
type replayKey struct {
	series       *Series
	launches     int
	firstRouting int
	workspace    uintptr
}

// captures is read-locked during each capture by a rig.
var captures sync.RWMutex

// BetweenCaptures calls f while no rig is capturing a graph, so that f sees only the program's own captures.
func BetweenCaptures(f func()) {
	captures.Lock()
	defer captures.Unlock()
	f()
}

// timeReplay returns the time of one launch in a replay of a group's graph, which it captures on first use.
func (s *Scratch) timeReplay(ctx context.Context, key replayKey, g group) (time.Duration, error) {
	gpu, isGPU := s.rig.ops.(*gpuOps)
	if !isGPU {
		return 0, fmt.Errorf("%w: the host has no graphs", device.ErrUnsupported)
	}
	if s.graphs.replays == nil {
		s.graphs = graphs{replays: map[replayKey]*cuda.Graph{}, overheads: map[int]time.Duration{}}
	}

	overhead, known := s.graphs.overheads[g.launches]
	if !known {
		var err error
		overhead, err = gpu.graphOverhead(ctx, s.pacer, g)
		if err != nil {
			return 0, err
		}
		s.graphs.overheads[g.launches] = overhead
	}

	graph := s.graphs.replays[key]
	if graph == nil {
		var err error
		graph, err = gpu.captureGroup(g)
		if err != nil {
			return 0, err
		}
		s.graphs.replays[key] = graph
	}

	total, err := gpu.measure(ctx, s.pacer, gpu.replayOf(graph, g))
	return timeOfOne(total-overhead, g.launches), err
}

// captureGroup returns the graph of a group, and launches it once, because a first launch also uploads the graph.
func (t *timer) captureGroup(g group) (*cuda.Graph, error) {
	captures.RLock()
	graph, err := t.stream.Device().(*cuda.Device).Capture(t.stream, func() error {
		if err := t.launchSpacer(); err != nil {
			return err
		}
		return t.enqueueGroup(g)
	})
	captures.RUnlock()
	if err != nil {
		return nil, err
	}

	if err := graph.Launch(t.stream); err != nil {
		return nil, errors.Join(err, graph.Close())
	}
	return graph, nil
}

// graphOverhead returns the time of a replay of a group whose launches enqueue nothing.
func (t *timer) graphOverhead(ctx context.Context, p *pacer, g group) (time.Duration, error) {
	g.launch = doNothing
	graph, err := t.captureGroup(g)
	if err != nil {
		return 0, err
	}
	overhead, err := t.medianTime(ctx, p, t.replayOf(graph, g))
	return overhead, errors.Join(err, graph.Close())
}

func (t *timer) replayOf(graph *cuda.Graph, g group) measurement {
	return measurement{before: g.flush, timed: func() error { return graph.Launch(t.stream) }}
}

func (g graphs) close() (err error) {
	for _, graph := range g.replays {
		err = errors.Join(err, graph.Close())
	}
	return err
}
