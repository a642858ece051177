package tally

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

// BenchmarkCount is what counting adds to storing a run of 20 nodes, without the commit. Failures have a stack trace.
func BenchmarkCount(b *testing.B) {
	const runs = 300
	trace := "card 4242 declined" + strings.Repeat("\n    at charge (/srv/app/workflows/pay.js:120:17)", 20)
	for _, failEvery := range []int{20, 1} {
		f := newFixture(b)
		var values []*runlog.Value
		for i := range runs {
			id, status := fmt.Sprint("run-", i), wire.Done
			for seq := range 19 {
				values = append(values, entry(id, seq, `{"node":"step","state":"done","result":"%400d"}`, i))
			}
			if i%failEvery == 0 {
				status, values = wire.Failed, append(values, failedNode(id, 19, "charge", trace))
			}
			values = append(values, closed(id, fmt.Sprint("w", i%8), status, f.ago(0), int64(i)*10))
		}
		for _, v := range values {
			require.True(b, v.Parse())
		}
		for _, afterPut := range []func(*runlog.Writer, *runlog.Stored) error{nil, Count} {
			b.Run(fmt.Sprintf("failing=1in%d/counted=%t", failEvery, afterPut != nil), func(b *testing.B) {
				f.Log.AfterPut = afterPut
				rollBack := errors.New("roll back")
				for b.Loop() {
					require.Equal(b, rollBack, f.Log.DB.Update(func(tx *bolt.Tx) error {
						require.NoError(b, f.Log.Write(tx, func(w *runlog.Writer) { w.Put(values) }))
						return rollBack
					}))
				}
				b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*runs), "µs/run")
			})
		}
	}
}
