// Package bridge gives this module's own packages the parts of an engine that package autotune does not export.
package bridge

import "github.com/gemmtune/gemmtune/internal/resolver"

// ResolverOf returns the resolver of an *autotune.Engine. Package autotune sets it.
var ResolverOf func(engine any) *resolver.Resolver
