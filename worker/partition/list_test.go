package partition

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog/logread"
)

// sortKeysOf answers as a partition with these keys does.
func sortKeysOf(all []logread.SortKey, req logread.SortKeysRequest) logread.SortKeysReply {
	reply := logread.SortKeysReply{Total: len(all)}
	for len(req.After) > 0 && reply.Before < len(all) && string(all[reply.Before]) >= string(req.After) {
		reply.Before++
	}
	for i := reply.Before + req.Stride - 1; i < len(all) && len(reply.SortKeys) < req.Count; i += req.Stride {
		reply.SortKeys = append(reply.SortKeys, all[i])
	}
	return reply
}

func TestWindowIsThatOfTheWholeList(t *testing.T) {
	const runs = 30_000
	random := rand.New(rand.NewPCG(7, 7))
	for name, partitionOf := range map[string]func(i, partitions int) int{
		"at random":     func(_, partitions int) int { return random.IntN(partitions) },
		"in turns":      func(i, partitions int) int { return i % partitions },
		"one after one": func(i, partitions int) int { return i * partitions / runs },
		"nearly all in one": func(_, partitions int) int {
			return max(0, random.IntN(100*partitions)-99*partitions)
		},
	} {
		for _, partitions := range []int{2, 3, 16} {
			var whole []listedRun
			lists := make([][]logread.SortKey, partitions)
			for i := range runs {
				run := listedRun{logread.SortKey(fmt.Sprintf("%08d", runs-i)), partitionOf(i, partitions)}
				whole, lists[run.member] = append(whole, run), append(lists[run.member], run.key)
			}
			offsets := []int{0, 1, sampleBeyond, sampleBeyond + 1, runs - 1, runs, math.MaxInt}
			for range 60 {
				offsets = append(offsets, random.IntN(runs))
			}
			for _, offset := range offsets {
				paging, travelled := wire.Paging{Offset: offset, Limit: new([]int{0, 1, 50, 1000}[random.IntN(4)])}, 0
				got, err := findWindow(wire.ListExecutionsRequest{Paging: paging}, partitions, func(req logread.SortKeysRequest) (parts []logread.SortKeysReply, _ error) {
					for _, list := range lists {
						parts = append(parts, sortKeysOf(list, req))
						travelled += len(parts[len(parts)-1].SortKeys)
					}
					return parts, nil
				})
				require.NoError(t, err)
				want, _ := wire.PageOf(whole, paging)
				require.True(t, slices.Equal(want.Items, got.runs), "%s, %d partitions, offset %d", name, partitions, offset)
				require.Equal(t, runs, got.total)
				require.LessOrEqual(t, travelled, partitions*(*paging.Limit+1500))
			}
		}
	}
}

func TestOneLateSearchMakesThePagePartial(t *testing.T) {
	w, err := findWindow(wire.ListExecutionsRequest{Search: "x"}, 2, func(logread.SortKeysRequest) ([]logread.SortKeysReply, error) {
		return []logread.SortKeysReply{{Total: 3, Partial: true}, {Total: 4}}, nil
	})
	require.NoError(t, err)
	require.JSONEq(t, `{"items":[],"totalCount":7,"partial":true}`, string(encodePage(nil, w)))
}
