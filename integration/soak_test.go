//go:build soak

package integration

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client/wire"
)

var (
	soakKills    = flag.Int("soak.kills", 1000, "how often the soak kills the worker")
	soakDuration = flag.Duration("soak.duration", 10*time.Minute, "how long the soak saturates the worker")
)

// A round has servers of its own, so the models stay small and a loss is found near its cause.
const killsPerRound = 100

func TestSoakKills(t *testing.T) {
	var kills, atBoundaries, messages, entries atomic.Int64
	t.Cleanup(func() {
		t.Logf("%d kills, %d of them at boundaries; %d messages acknowledged; %d entries compared", kills.Load(), atBoundaries.Load(), messages.Load(), entries.Load())
	})
	for round := 0; round*killsPerRound < *soakKills; round++ {
		outside := round%2 == 1
		t.Run(fmt.Sprintf("round %d, outside NATS %t", round, outside), func(t *testing.T) {
			t.Parallel()
			c := newChaos(newRig(t), outside, uint64(round))
			for _, lane := range c.lanes {
				lane.every /= 5
			}
			c.startUnderLoad()
			for c.kill(); c.kills < min(killsPerRound, *soakKills-round*killsPerRound); {
				switch roll := c.dice.IntN(50); {
				case roll == 0:
					c.launch()
					c.awaitRecovery()
					c.suffer(c.randomOutages()...)
					c.kill()
				case roll < 20:
					c.liveUntil(pickOne(c.dice, chaosBoundaries))
					atBoundaries.Add(1)
				default:
					c.liveBriefly()
				}
			}
			c.start()
			c.requireNothingLost()
			kills.Add(int64(c.kills))
			entries.Add(int64(len(c.lanes[0].model.(*logModel).keys)))
			for _, lane := range c.lanes {
				messages.Add(int64(lane.acked.Load()))
			}
		})
	}
}

// randomOutages is one of Valkey and, unless it is embedded, one of NATS.
func (c *chaosRig) randomOutages() []outage {
	pick := func(frozen, cut, down outage) outage { return pickOne(c.dice, []outage{frozen, cut, down}) }
	outages := []outage{pick(c.valkeyOutages())}
	if c.nats != nil {
		outages = slices.Insert(outages, c.dice.IntN(2), pick(c.natsOutages()))
	}
	return outages
}

func TestSoakSaturation(t *testing.T) {
	const chunk, writers = 60_000, 3
	// Each chunk leaves runs open for good. They have to stall before retention may take them.
	r := startRig(t, "--stall-after", "5s")
	// NATS holds more buffers once a stream is at its bound, which the default would be only midway.
	stream := bus.LogStream(0)
	stream.MaxBytes, stream.Replicas = 128<<20, 1
	surely(r.js.UpdateStream(r.ctx(), stream))
	gauges := map[string]func() float64{
		// The goal is twice the live heap, or the worker's floor.
		"heap goal MB": func() float64 { return r.metric("go_memstats_next_gc_bytes") / 1e6 },
		"goroutines":   func() float64 { return r.metric("go_goroutines") },
		"log.db MB": func() float64 {
			info, err := os.Stat(filepath.Join(r.data, "log.db"))
			require.NoError(t, err)
			return float64(info.Size()) / 1e6
		},
	}
	// thirds holds each gauge's samples by the third of the time in which they were taken.
	thirds := [3]map[string][]float64{{}, {}, {}}
	var sent, busy int
	for start := time.Now(); time.Since(start) < *soakDuration; sent += chunk {
		third, w := thirds[min(2, 3*time.Since(start) / *soakDuration)], usualWorkload(chunk)
		w.seed = uint64(sent / chunk)
		r.feedAtOnce(w, writers)
		if r.cached() > 0 {
			busy++
		}
		for name, read := range gauges {
			third[name] = append(third[name], read())
		}
		require.NotEmpty(t, ask(r, wire.ListExecutions, wire.ListExecutionsRequest{Search: "cus_"}).Items)
		r.poll(10*time.Millisecond, func() bool { return r.cached() < 4*chunk })
	}
	r.awaitDrained()
	require.Zero(t, r.cached())
	require.EqualValues(t, sent, r.metric("rpdag_log_entries_total"))
	t.Logf("%d entries in %s; entries were waiting at %d of %d samples", sent, *soakDuration, busy, sent/chunk)
	for name := range gauges {
		first, middle, last := median(thirds[0][name]), median(thirds[1][name]), median(thirds[2][name])
		t.Logf("%s: medians %.0f, %.0f, %.0f; peak in the last third %.0f", name, first, middle, last, slices.Max(thirds[2][name]))
		require.Less(t, last, 1.25*first, "%s does not level off", name)
	}
	r.stop()
	r.mustCLI("check", "--data", r.data)
}

// feedAtOnce shares a workload's entries among several runtimes, since one is slower than the worker.
func (r *rig) feedAtOnce(w workload, writers int) {
	var writing sync.WaitGroup
	for i := range writers {
		share := w
		share.seed, share.entries = w.seed*uint64(writers)+uint64(i), w.entries/writers
		writing.Go(func() { r.feed(r.js, share) })
	}
	writing.Wait()
	require.False(r.t, r.t.Failed(), "a writer gave up")
}
