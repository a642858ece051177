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
	reply := logread.SortKeysReply{Tally: logread.Tally{Total: len(all)}}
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
				got, err := findWindow(wire.ListExecutionsRequest{}, logread.ListPlan{Offset: offset, Limit: *paging.Limit}, partitions, func(req logread.SortKeysRequest) (parts []logread.SortKeysReply, _ error) {
					for _, list := range lists {
						parts = append(parts, sortKeysOf(list, req))
						travelled += len(parts[len(parts)-1].SortKeys)
					}
					return parts, nil
				})
				require.NoError(t, err)
				want, _ := wire.PageOf(whole, paging)
				require.True(t, slices.Equal(want.Items, got.runs[:min(*paging.Limit, len(got.runs))]), "%s, %d partitions, offset %d", name, partitions, offset)
				require.Equal(t, runs, got.Total)
				if *paging.Limit > 0 {
					require.Equal(t, offset < runs-*paging.Limit, got.endAfter(len(want.Items)).More)
				}
				require.LessOrEqual(t, travelled, partitions*(*paging.Limit+1500))
			}
		}
	}
}

// Each partition's search gets a different way in its time, and some get nowhere near the others.
func TestPartialSearchesOfSeveralPartitionsListEachMatchOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	for range 50 {
		lists, matches := make([][]logread.SortKey, 3), map[logread.SortKey]bool{}
		var want, got []logread.SortKey
		for i := range 300 {
			key, n := logread.SortKey(fmt.Sprintf("%09d", 300-i)), random.IntN(len(lists))
			lists[n], matches[key] = append(lists[n], key), random.IntN(4) == 0
			if matches[key] {
				want = append(want, key)
			}
		}
		search := func(req logread.SortKeysRequest) (parts []logread.SortKeysReply, _ error) {
			for _, list := range lists {
				var part logread.SortKeysReply
				time := 1 + random.IntN(60)
				for _, key := range list {
					from := logread.SortKey(req.From.Key)
					if from != "" && (key > from || key == from && req.From.Seq > wire.MaxSeq) {
						continue
					}
					if time == 0 {
						part.StoppedAt = &logread.Position{Key: []byte(key)}
						break
					}
					time--
					if matches[key] {
						part.Total, part.SortKeys = part.Total+1, append(part.SortKeys, key)
					}
				}
				part.SortKeys = part.SortKeys[:min(req.Count, len(part.SortKeys))]
				parts = append(parts, part)
			}
			return parts, nil
		}
		offset := random.IntN(30)
		req := wire.ListExecutionsRequest{Search: "x", Paging: wire.Paging{Offset: offset, Limit: new(1 + random.IntN(20))}}
		for {
			plan, err := logread.PlanList(req)
			require.NoError(t, err)
			w, err := findWindow(req, plan, len(lists), search)
			require.NoError(t, err)
			used := min(plan.Limit, len(w.runs))
			for _, run := range w.runs[:used] {
				got = append(got, run.key)
			}
			page := plan.Page(w.Tally, w.endAfter(used))
			require.LessOrEqual(t, page.TotalCount, len(want))
			if page.NextCursor == "" {
				require.Equal(t, len(want), page.TotalCount)
				break
			}
			req.Offset, req.Cursor = 0, page.NextCursor
		}
		require.Equal(t, want[offset:], got)
	}
}
