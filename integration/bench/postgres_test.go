package bench

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// A syncBench has a table of items that refer to one country. NATS runs outside the worker.
type syncBench struct {
	rig.DictRig
	pg   *testenv.Postgres
	file string
}

func startSyncBench(b *testing.B, rows, rowBytes int) syncBench {
	pg := testenv.StartPostgres(b, "fsync=on", "shared_buffers=256MB", "max_wal_size=4GB")
	pg.Exec(fmt.Sprintf(`
		create table countries (code text primary key, name text not null);
		create table items (code text primary key, name text not null, country text references countries, stock int, note text);
		insert into countries values ('FR', 'France'), ('KZ', 'Kazakhstan');
		insert into items select 'item-' || lpad(i::text, 7, '0'), 'Item ' || i, case when i <= 100 then 'KZ' else 'FR' end, 0,
			left(repeat(md5(i::text), 32), %d) from generate_series(1, %d) i;
		analyze`, rowBytes-80, rows))
	s := syncBench{pg: pg}
	s.startWorker(b)
	s.file = s.DictFile("b.yaml", s.MustCLI("dict", "init", "--postgres", pg.URL, "--bundle", "b", "items", "countries"))
	return s
}

func (s *syncBench) startWorker(b *testing.B) {
	s.Rig = rig.New(b)
	s.UseNATS(testenv.StartNATS(b).URL)
	s.Start()
}

// awaitText polls until a key in Valkey holds the text.
func (s syncBench) awaitText(every time.Duration, key, text string) {
	for deadline := time.Now().Add(5 * time.Minute); ; time.Sleep(every) {
		record, _ := s.KV.Do(s.T.Context(), s.KV.B().Get().Key("dict:b:items:en:"+key).Build()).ToString()
		if strings.Contains(record, text) {
			return
		}
		require.True(s.T, time.Now().Before(deadline), "%s still holds %s", key, record)
	}
}

// BenchmarkPostgresSnapshot loads the same rows of 1 KB by a sync and by an import, each until Valkey has them.
func BenchmarkPostgresSnapshot(b *testing.B) {
	const rows = 100_000
	s := startSyncBench(b, rows, 1000)
	export := s.DictFile("items.jsonl", "")
	var synced, imported []float64
	for range 3 {
		took := rig.Timed(func() { s.MustCLI("dict", "sync", "--postgres", s.pg.URL, "-f", s.file, "--once") })
		synced = append(synced, rows/took.Seconds())
		s.MustCLI("dict", "export", "items", "-o", export)
		countries := s.MustCLI("dict", "export", "countries")
		discard(s.Rig)

		s.startWorker(b)
		s.MustCLI("dict", "define", "-f", s.file)
		s.MustCLI("dict", "import", "countries", s.DictFile("countries.jsonl", countries))
		imported = append(imported, rows/rig.Timed(func() { s.MustCLI("dict", "import", "items", export) }).Seconds())
		discard(s.Rig)
		s.startWorker(b)
	}
	require.NoError(b, os.Remove(export))
	b.ReportMetric(rig.Median(synced), "snapshot-rows/s")
	b.ReportMetric(rig.Median(imported), "import-rows/s")
	b.ReportMetric(rig.Median(synced)/rig.Median(imported), "x-import")
}

// BenchmarkPostgresChanges times from the start of a transaction until Valkey shows it: a label of
// 100 records when idle, and then 100,000 rows of 1 KB in transactions of 100.
func BenchmarkPostgresChanges(b *testing.B) {
	const rows = 100_000
	s := startSyncBench(b, rows, 1000)
	s.StartSync(s.pg.URL, s.file).AwaitOutput(b, "following PostgreSQL")
	s.Settle()
	conn := s.pg.Connect()
	var times []time.Duration
	for i := range 300 {
		label := fmt.Sprintf("label %d.", i)
		times = append(times, rig.Timed(func() {
			rig.Surely(conn.Exec(b.Context(), `update countries set name = $1 where code = 'KZ'`, label))
			s.awaitText(100*time.Microsecond, rig.DictKey(100), label)
		}))
	}
	b.ReportMetric(milliseconds(rig.Median(times)), "label-p50-ms")
	b.ReportMetric(milliseconds(rig.Percentile(times, 0.99)), "label-p99-ms")

	took := rig.Timed(func() {
		for first := 1; first <= rows; first += 100 {
			rig.Surely(conn.Exec(b.Context(), `update items set stock = 1 where code between $1 and $2`, rig.DictKey(first), rig.DictKey(first+99)))
		}
		s.awaitText(time.Millisecond, rig.DictKey(rows), `"stock":1`)
		s.Settle()
	})
	b.ReportMetric(rows/took.Seconds(), "changed-rows/s")
}

// BenchmarkPostgresMillion takes a snapshot of a million rows of 200 bytes, and then follows one
// transaction that changes them all.
func BenchmarkPostgresMillion(b *testing.B) {
	const rows = 1_000_000
	s := startSyncBench(b, rows, 200)
	sync := s.StartSync(s.pg.URL, s.file)
	syncPeak, workerPeak := rig.WatchMemory(b, sync.PID()), rig.WatchMemory(b, s.Worker.PID())
	b.ReportMetric(rig.Timed(func() { s.awaitText(10*time.Millisecond, rig.DictKey(rows), "stock") }).Seconds(), "snapshot-s")
	s.pg.Exec(`update items set stock = 1`)
	b.ReportMetric(rig.Timed(func() { s.awaitText(10*time.Millisecond, rig.DictKey(rows), `"stock":1`) }).Seconds(), "transaction-s")
	b.ReportMetric(float64(syncPeak())/1e6, "sync-peak-MB")
	b.ReportMetric(float64(workerPeak())/1e6, "worker-peak-MB")
}
