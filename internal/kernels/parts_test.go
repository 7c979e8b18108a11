package kernels

import (
	"testing"

	"github.com/gemmtune/gemmtune/gemm"
)

func TestAGroupedGridIsExactlyEnoughForTheWorstRouting(t *testing.T) {
	const tileRows, tileCols, colTiles = 4, 8, 3
	rowTiles := func(rows int) int { return (rows + tileRows - 1) / tileRows }
	for rows := 1; rows <= 20; rows++ {
		worst := 0
		for first := 0; first <= rows; first++ {
			for second := 0; first+second <= rows; second++ {
				worst = max(worst, rowTiles(first)+rowTiles(second)+rowTiles(rows-first-second))
			}
		}
		shape := gemm.Shape{M: rows, N: 17, K: 1, Groups: 3}
		if got := MostGroupedTiles(shape, tileRows, tileCols); got != worst*colTiles {
			t.Errorf("%d rows get %d tiles, want %d", rows, got, worst*colTiles)
		}

		shape.TransA = true // every group now has a whole C
		if got, want := MostGroupedTiles(shape, tileRows, tileCols), shape.Groups*rowTiles(rows)*colTiles; got != want {
			t.Errorf("a gradient of %d rows gets %d tiles, want %d", rows, got, want)
		}
	}
}
