package cache_test

import (
	"fmt"

	"github.com/gemmtune/gemmtune/cache"
)

// This example reads the result of a race. A program gets a Decision from the Decision method of a plan in
// package autotune.
func Example() {
	decision := cache.Decision{Entrants: []cache.Entrant{
		{Family: "mine", Name: "fast", Outcome: cache.Finalist, Micros: 10, Samples: 15},
		{Family: "mine", Name: "plain", Outcome: cache.Finalist, Micros: 12.5, Samples: 15, Default: true},
		{Family: "mine", Name: "broken", Outcome: cache.Wrong},
	}}

	winner := decision.Winner()
	speedup := decision.Default().Micros / winner.Micros
	fmt.Printf("%s is %.2f times as fast as the default\n", winner.FullName(), speedup)

	for _, entrant := range decision.Entrants {
		if !entrant.Timed() {
			fmt.Printf("%s was not timed: %s\n", entrant.FullName(), entrant.Outcome)
		}
	}
	// Output:
	// mine/fast is 1.25 times as fast as the default
	// mine/broken was not timed: wrong
}
