//go:build soak

package chaos

import (
	"flag"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
)

var (
	soakKills    = flag.Int("soak.kills", 1000, "how often the soak kills the worker")
	soakDuration = flag.Duration("soak.duration", 10*time.Minute, "how long the soak saturates the worker")
	soakFirings  = flag.Duration("soak.firings", 100*time.Second, "for how long the soak begins new rounds of firings")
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
			c := newChaos(rig.New(t), outside, uint64(round))
			for _, lane := range c.lanes {
				lane.every /= 5
			}
			c.startUnderLoad()
			for c.kill(); c.kills < min(killsPerRound, *soakKills-round*killsPerRound); {
				switch roll := c.dice.IntN(50); {
				case roll == 0:
					c.Launch()
					c.awaitRecovery()
					c.suffer(c.randomOutages()...)
					c.kill()
				case roll < 20:
					c.liveUntil(rig.PickOne(c.dice, chaosBoundaries))
					atBoundaries.Add(1)
				default:
					c.liveBriefly()
				}
			}
			c.Start()
			c.requireNothingLost()
			kills.Add(int64(c.kills))
			entries.Add(int64(len(c.lanes[0].model.(*rig.LogModel).Keys)))
			for _, lane := range c.lanes {
				messages.Add(int64(lane.acked.Load()))
			}
		})
	}
}

// TestSoakFirings repeats the kills of the short round on new servers and with other dice, until its time is up.
func TestSoakFirings(t *testing.T) {
	rig.OnBothBuses(t, func(t *testing.T, outside bool) {
		for round, start := uint64(1), time.Now(); time.Since(start) < *soakFirings && !t.Failed(); round++ {
			t.Run(fmt.Sprint("round ", round), func(t *testing.T) {
				c := startFiringChaos(t, outside, round)
				c.sufferKills(3)
				c.requireEveryFiring()
			})
		}
	})
}

// randomOutages is one of Valkey and, unless it is embedded, one of NATS.
func (c *chaosRig) randomOutages() []outage {
	pick := func(frozen, cut, down outage) outage { return rig.PickOne(c.dice, []outage{frozen, cut, down}) }
	outages := []outage{pick(c.valkeyOutages())}
	if c.nats != nil {
		outages = slices.Insert(outages, c.dice.IntN(2), pick(c.natsOutages()))
	}
	return outages
}

func TestSoakSaturation(t *testing.T) {
	const chunk, writers = 60_000, 3
	// The id of a run that was removed while it was open is kept for longer than the soak lasts.
	const abandonedRunBytes = 100
	// Each chunk leaves runs open for good. They have to stall before retention may take them.
	r := rig.Start(t, "--stall-after", "5s")
	// NATS holds more buffers once a stream is at its bound, which the default would be only midway.
	stream := bus.LogStream(0)
	stream.MaxBytes, stream.Replicas = 128<<20, 1
	rig.Surely(r.JS.UpdateStream(r.Ctx(), stream))
	var sent, busy int
	gauges := map[string]func() float64{
		// The goal is twice the live heap, or the worker's floor.
		"heap goal MB": func() float64 { return r.Metric("go_memstats_next_gc_bytes") / 1e6 },
		"goroutines":   func() float64 { return r.Metric("go_goroutines") },
		// The file's own size is the most that it has ever needed, so every burst raises it for good.
		"log.db MB in use, less the ids of abandoned runs": func() float64 {
			inUse := r.Metric(`rpdag_store_bytes{store="log"}`) - r.Metric(`rpdag_store_free_bytes{store="log"}`)
			abandoned := sent / chunk * writers * rig.UsualWorkload(chunk).RunsAtOnce
			return (inUse - float64(abandoned*abandonedRunBytes)) / 1e6
		},
	}
	// thirds holds each gauge's samples by the third of the time in which they were taken.
	thirds := [3]map[string][]float64{{}, {}, {}}
	for start := time.Now(); time.Since(start) < *soakDuration; sent += chunk {
		third, w := thirds[min(2, 3*time.Since(start) / *soakDuration)], rig.UsualWorkload(chunk)
		w.Seed = uint64(sent / chunk)
		feedAtOnce(r, w, writers)
		if r.Cached() > 0 {
			busy++
		}
		for name, read := range gauges {
			third[name] = append(third[name], read())
		}
		require.NotEmpty(t, rig.Ask(r, wire.ListExecutions, wire.ListExecutionsRequest{Search: "cus_"}).Items)
		r.Poll(10*time.Millisecond, func() bool { return r.Cached() < 4*chunk })
	}
	r.AwaitDrained()
	require.Zero(t, r.Cached())
	require.EqualValues(t, sent, r.Metric("rpdag_log_entries_total"))
	t.Logf("%d entries in %s; entries were waiting at %d of %d samples", sent, *soakDuration, busy, sent/chunk)
	for name := range gauges {
		first, middle, last := rig.Median(thirds[0][name]), rig.Median(thirds[1][name]), rig.Median(thirds[2][name])
		t.Logf("%s: medians %.0f, %.0f, %.0f; peak in the last third %.0f", name, first, middle, last, slices.Max(thirds[2][name]))
		require.Less(t, last, 1.25*first, "%s does not level off", name)
	}
	fileSize := r.Metric(`rpdag_store_bytes{store="log"}`)
	t.Logf("log.db has %.0f MB, of which %.0f are free", fileSize/1e6, r.Metric(`rpdag_store_free_bytes{store="log"}`)/1e6)
	require.Less(t, fileSize, 256e6, "free pages are not reused")
	r.Stop()
	r.MustCLI("check", "--data", r.Data)
}

// feedAtOnce shares a workload's entries among several runtimes, since one is slower than the worker.
func feedAtOnce(r *rig.Rig, w rig.Workload, writers int) {
	var writing sync.WaitGroup
	for i := range writers {
		share := w
		share.Seed, share.Entries = w.Seed*uint64(writers)+uint64(i), w.Entries/writers
		writing.Go(func() { r.Feed(r.JS, share) })
	}
	writing.Wait()
	require.False(r.T, r.T.Failed(), "a writer gave up")
}
