package projection

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

const (
	// sourceSilence is how long a sync may go without a report, which it sends every two seconds.
	sourceSilence = 15 * time.Second
	// keepReportEvery bounds how old the kept copy of an unchanged report gets.
	keepReportEvery = time.Minute
)

// sourcesKey holds every wire.SourceStatus, as JSON.
var sourcesKey = []byte("reports")

// Sources has the latest report of each 'dict sync'. The store keeps a copy, so a sync that has died
// and left its slot to hold WAL is still missed after the worker restarts.
type Sources struct {
	store *store.DB

	mu       sync.Mutex
	statuses map[wire.DictionaryID]wire.SourceStatus
	// listening is since when a report could have been heard.
	listening time.Time
	// kept is what the stored copy says, less the figures that change with every report.
	kept   string
	keptAt time.Time
}

// newSources starts from the stored reports. If they cannot be read, the next ones take their place.
func newSources(db *store.DB) *Sources {
	s := &Sources{store: db, statuses: map[wire.DictionaryID]wire.SourceStatus{}, listening: time.Now()}
	var stored []wire.SourceStatus
	_ = db.View(func(tx *bolt.Tx) error {
		return json.Unmarshal(store.BucketOf(tx, sourcesBucket).Get(sourcesKey), &stored)
	})
	for _, status := range stored {
		s.statuses[status.DictionaryID] = status
	}
	return s
}

// Take replaces all that the report's origin has said before.
func (s *Sources) Take(report wire.SourceReport) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.statuses, func(_ wire.DictionaryID, status wire.SourceStatus) bool { return status.Origin == report.Origin })
	for _, status := range report.Sources {
		status.Origin, status.ReportedAt = report.Origin, time.Now().UTC()
		s.statuses[status.DictionaryID] = status
	}
	return s.keep()
}

func (s *Sources) keep() error {
	lasting := s.sorted()
	for i := range lasting {
		lasting[i].ReportedAt, lasting[i].LagMs, lasting[i].WALBytes = time.Time{}, 0, 0
	}
	// Neither can fail to encode.
	summary, _ := json.Marshal(lasting)
	if string(summary) == s.kept && time.Since(s.keptAt) < keepReportEvery {
		return nil
	}
	whole, _ := json.Marshal(s.sorted())
	err := s.store.Update(func(tx *bolt.Tx) error { return store.BucketOf(tx, sourcesBucket).Put(sourcesKey, whole) })
	if err == nil {
		s.kept, s.keptAt = string(summary), time.Now()
	}
	return err
}

func (s *Sources) sorted() []wire.SourceStatus {
	return slices.SortedFunc(maps.Values(s.statuses), func(a, b wire.SourceStatus) int {
		return strings.Compare(a.String(), b.String())
	})
}

// Statuses are by dictionary. The lag of one that is not running grows from its last report.
func (s *Sources) Statuses() []wire.SourceStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	statuses := []wire.SourceStatus{}
	for _, status := range s.sorted() {
		unheard := time.Since(status.ReportedAt)
		if min(unheard, time.Since(s.listening)) > sourceSilence {
			status.Running = false
		}
		if !status.Running {
			status.LagMs += unheard.Milliseconds()
		}
		statuses = append(statuses, status)
	}
	return statuses
}
