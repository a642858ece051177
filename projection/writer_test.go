package projection

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// audit runs a slow pass and its search for strays to their ends, without their rests.
func (h *harness) audit() {
	h.writer.passAt = time.Time{}
	for first := true; first || h.writer.pass != nil || h.writer.auditedStrays != nil; first = false {
		h.writer.auditAt = time.Time{}
		h.settle()
	}
}

// hurry is settle, with no rest before an urgent pass.
func (h *harness) hurry() {
	h.writer.urgentAt = time.Time{}
	h.settle()
}

func (h *harness) problemCodes() (codes []string) {
	for _, p := range h.Problems() {
		codes = append(codes, p.Code)
	}
	return codes
}

// fill defines a projected dictionary of records of about 1 KB.
func (h *harness) fill(name string, records int) {
	h.define(fmt.Sprintf(`"name":%q,"projection":true,"locales":["en"]`, name))
	changes := make([]string, records)
	for i := range changes {
		changes[i] = put(fmt.Sprint("k", i), fmt.Sprintf(`{"text":"%01000d"}`, i))
	}
	h.change(name, changes...)
}

// figure reads a number from INFO, where it follows this text.
func figure(server *testenv.Valkey, text string) int {
	found := regexp.MustCompile(`\n` + text + `(\d+)`).FindStringSubmatch(server.Command("INFO", "everything"))
	if found == nil {
		return 0
	}
	n, _ := strconv.Atoi(found[1])
	return n
}

func limitMemory(server *testenv.Valkey, room int) {
	server.Command("CONFIG", "SET", "maxmemory", strconv.Itoa(figure(server, "used_memory:")+room))
}

func TestTheAuditMendsEveryKindOfDriftAndNothingElse(t *testing.T) {
	h := withDependants(t, 3)
	h.fill("other", 1500)
	h.settle()
	h.do("SET", "dict:b:undefined:en:k", "{}")
	h.do("SADD", "fk:b:target:1", "undefined:k")
	want := h.contents()
	h.audit()
	require.Zero(t, counted(h.metrics.mended))

	h.do("DEL", "dict:b:from:en:k00", "dict:b:other:en:k999", markKey(wire.DictionaryID{Bundle: "b", Dictionary: "from"}))
	h.do("SREM", "dictidx:b:from", "k01")
	h.do("SET", "dict:b:from:en:k02", "{}")
	h.do("SET", "dict:b:other:en:gone", "{}")
	h.do("SET", "dict:b:from:fr:k00", "{}")
	h.do("SADD", "dictidx:b:other", "gone")
	h.do("SADD", "fk:b:target:2", "from:k00")
	h.audit()
	require.Equal(t, want, h.contents())
	require.EqualValues(t, 8, counted(h.metrics.mended))
	require.NotEmpty(t, h.get(markKey(wire.DictionaryID{Bundle: "b", Dictionary: "from"})))
}

func TestEvictedRecordsWaitForRoomAndThenReturn(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"allkeys-lru", "allkeys-random"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			server := testenv.StartValkey(t, "--maxmemory-policy", policy)
			h := openHarness(t, server.Connect())
			h.fill("big", 6000)
			h.settle()
			limitMemory(server, -3<<20)
			testenv.Eventually(t, func() error {
				if used := figure(server, "used_memory:"); used > figure(server, "maxmemory:")+100<<10 {
					return fmt.Errorf("%d bytes are used", used)
				}
				return nil
			})
			h.do("DEL", counterKey(h.deployment()))
			require.Positive(t, h.status().Dirty)

			for range 6 {
				h.hurry()
			}
			require.Contains(t, h.problemCodes(), "dictionaries_evicted")
			require.Greater(t, h.status().ParkedCount, 2000)
			require.True(t, h.verify("big").NoRoom)
			require.Zero(t, counted(h.metrics.repairs)+counted(h.metrics.mended), "nothing is written without room")

			h.change("big", put("fresh", `{}`))
			h.settle()
			require.Zero(t, h.status().LagMs, "changes go on")

			limitMemory(server, 12<<20)
			h.hurry()
			h.hurry()
			require.Zero(t, h.status().Dirty)
			require.NotContains(t, h.problemCodes(), "dictionaries_evicted")
			require.True(t, new(h.verify("big")).Clean())
		})
	}
}

func TestEvictionsAloneMakeTheStatusUnsure(t *testing.T) {
	t.Parallel()
	server := testenv.StartValkey(t, "--maxmemory-policy", "volatile-ttl")
	h := openHarness(t, server.Connect())
	h.fill("small", 10)
	h.settle()
	// Only this record can be evicted, so the write counter shows nothing.
	h.do("EXPIRE", "dict:b:small:en:k3", "1000")
	server.Command("CONFIG", "SET", "maxmemory", "1")
	server.Command("CONFIG", "SET", "maxmemory", "0", "maxmemory-policy", "noeviction")
	require.Empty(t, h.get("dict:b:small:en:k3"))
	require.Equal(t, 1, h.status().Dirty)
	h.settle()
	require.NotEmpty(t, h.get("dict:b:small:en:k3"))
	require.Zero(t, h.status().Dirty)
}

func TestLossesWithoutEndStopTheRewritesButNotTheMending(t *testing.T) {
	h := withDependants(t, 3)
	for range 2 * steadyLosses {
		h.flush()
		h.hurry()
		require.Equal(t, 3, h.countWith("old"))
	}
	require.EqualValues(t, steadyLosses, counted(h.metrics.repairs))
	require.Equal(t, []string{"dictionaries_keep_vanishing"}, h.problemCodes())
}

func TestEvictionsAreAProblemWhereInfoIsDenied(t *testing.T) {
	t.Parallel()
	server := testenv.StartValkey(t, "--maxmemory-policy", "allkeys-lru")
	h := openHarness(t, server.Connect())
	h.fill("big", 3000)
	h.settle()
	limitMemory(server, -1<<20)
	server.Command("ACL", "SETUSER", "default", "-info")
	for range driftingPasses {
		h.audit()
	}
	require.Contains(t, h.problemCodes(), "dictionaries_keep_vanishing")

	server.Command("CONFIG", "SET", "maxmemory", "0")
	h.audit()
	require.True(t, new(h.verify("big")).Clean())
	h.audit()
	require.Zero(t, h.writer.mendingPasses)
}

func TestRemovalsGoOnAtMaxmemory(t *testing.T) {
	t.Parallel()
	server := testenv.StartValkey(t)
	h := openHarness(t, server.Connect())
	h.page.weight = 50
	h.fill("old", 300)
	h.fill("kept", 300)
	h.define(`"name":"kept","projection":true,"locales":["en","ru"]`)
	h.backfill("kept", false)
	h.settle()

	// No removal makes enough room, so all of them must pass the write that is refused.
	server.Command("CONFIG", "SET", "maxmemory", "1")
	h.change("kept", put("waits", `{}`), remove("k1"))
	h.define(`"name":"kept","projection":true,"locales":["en"]`)
	h.fill("new", 1)
	h.drop("old")
	for range 2 {
		_, err := h.writer.step(ctx)
		require.ErrorContains(t, err, "OOM")
	}
	for key := range h.contents() {
		require.True(t, key == "dictidx:b:kept" || strings.HasPrefix(key, "dict:b:kept:en:k"), key)
	}
	require.Len(t, h.contents(), 300)
	status := h.status()
	require.Positive(t, status.Dirty)
	require.Equal(t, []string{wire.JobDrop, wire.Done}, []string{status.Jobs[1].Kind, status.Jobs[1].State})

	server.Command("CONFIG", "SET", "maxmemory", "0")
	h.settle()
	require.Zero(t, h.status().Dirty)
	require.True(t, new(h.verify("kept")).Clean())
	require.True(t, new(h.verify("new")).Clean())
	require.Zero(t, counted(h.metrics.repairs))
}

func TestOneSweepServesEveryRepairAfterAFlush(t *testing.T) {
	t.Parallel()
	server := testenv.StartValkey(t)
	h := openHarness(t, server.Connect())
	for i := range 40 {
		h.fill(fmt.Sprint("d", i), 2)
	}
	h.settle()
	want := h.contents()
	h.flush()
	h.do("SET", "dict:b:d7:en:stray", "{}")
	h.do("SADD", "fk:b:x:1", "d8:k1", "d9:stray")
	h.settle()
	require.Equal(t, 2, figure(server, "cmdstat_scan:calls="), "one for records and one for sets")
	require.Equal(t, want, h.contents())
}

func TestASecondDeploymentLeavesTheKeysAloneUntilItTakesOver(t *testing.T) {
	t.Parallel()
	kv := testenv.StartValkey(t).Connect()
	first, second := openHarness(t, kv), openHarness(t, kv)
	both := func() {
		for range 2 {
			second.settle()
			first.settle()
		}
	}
	first.fill("shared", 3)
	first.settle()
	second.fill("own", 1)
	second.settle()
	want := first.contents()

	second.fill("shared", 1)
	second.change("shared", put("k1", `{"from":"second"}`), remove("k0"))
	second.backfill("shared", true)
	both()
	second.audit()
	require.Equal(t, want, first.contents())
	require.Zero(t, counted(first.metrics.repairs)+counted(second.metrics.repairs))
	require.Zero(t, first.status().Dirty)
	require.Equal(t, first.deployment(), second.status().Parked[0].Owner)
	require.Equal(t, []string{"dictionary_foreign"}, second.problemCodes())

	first.flush()
	second.restart()
	both()
	require.Equal(t, want, first.contents(), "the second, though it came first after the flush, claims nothing")

	second.audit()
	takeOver := wire.BackfillRequest{Bundle: "b", Dictionary: "shared", TakeOver: true}
	command(second, (*edit).backfill, takeOver)
	both()
	require.True(t, new(second.verify("shared")).Clean())
	require.Empty(t, second.Problems())
	require.Equal(t, []string{"dictionary_foreign"}, first.problemCodes())

	first.drop("shared")
	both()
	require.True(t, new(second.verify("shared")).Clean())
	require.Empty(t, first.Problems())
}

func TestATakeOverHoldsOnlyAgainstTheClaimThatItNamed(t *testing.T) {
	t.Parallel()
	kv := testenv.StartValkey(t).Connect()
	first, second := openHarness(t, kv), openHarness(t, kv)
	first.fill("shared", 3)
	first.settle()
	second.fill("shared", 1)
	second.settle()
	id := wire.DictionaryID{Bundle: "b", Dictionary: "shared"}
	first.do("SET", markKey(id), ownerMark{first.deployment(), "elsewhere", 1}.encode())
	command(second, (*edit).backfill, wire.BackfillRequest{Bundle: "b", Dictionary: "shared", TakeOver: true})
	second.settle()
	require.Equal(t, "elsewhere", second.status().Parked[0].Owner)
	require.True(t, new(first.verify("shared")).Clean())
}

func TestKeysOfTheFirstReleaseAreClaimedAndRepaired(t *testing.T) {
	t.Parallel()
	h := openHarness(t, testenv.StartValkey(t).Connect())
	h.do("SET", sharedCounterKey, "EPOCH:7")
	h.do("SET", "dict:b:old:en:k0", "{}")
	h.do("SET", "dict:b:old:en:stray", "{}")
	h.fill("old", 2)
	h.settle()
	require.True(t, new(h.verify("old")).Clean())
	require.Empty(t, h.get(sharedCounterKey))
	require.Empty(t, h.Problems())
}

func counted(c prometheus.Counter) float64 {
	var m dto.Metric
	_ = c.Write(&m)
	return m.GetCounter().GetValue()
}
