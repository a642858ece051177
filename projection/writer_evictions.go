package projection

import (
	"fmt"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

const (
	// ampleRoom is more than the buffers that Valkey frees between two bursts. What it has beyond that
	// can be filled without evicting anything.
	ampleRoom = 4 << 20
	// Missing records are put back once Valkey has room for all of them and a margin. The margin doubles
	// with each attempt, until a pass finds nothing.
	firstMargin, lastMargin = 128 << 10, 64 << 20
	// urgentRest is how many times its own length the writer rests after an urgent pass.
	urgentRest = 9
	// More than steadyLosses losses of the write counter within lossWindow are not answered with rewrites.
	steadyLosses = 5
	lossWindow   = time.Minute
	// So many passes in a row that mend something are a problem.
	driftingPasses = 3
)

// A shortage is what Valkey lacks and has no room for.
type shortage struct {
	records map[wire.DictionaryID]int
	bytes   int64
}

func (s *shortage) add(d drift) {
	if s.records == nil {
		s.records = map[wire.DictionaryID]int{}
	}
	s.records[d.id]++
	s.bytes += d.bytes
}

// suspicions are what the writer knows of keys that Valkey may have lost one by one. The status
// reads a copy.
type suspicions struct {
	memory valkeyconn.Memory
	// suspect calls for an urgent pass, which may begin at urgentAt.
	suspect  bool
	urgentAt time.Time
	// comparing is set during an urgent pass, and lastWasClean if the one before found nothing.
	comparing, lastWasClean bool
	shortage                shortage
	// losses are the latest times at which the write counter was lost.
	losses [steadyLosses + 1]time.Time
	// mendingPasses is how many of the latest passes in a row have mended something.
	mendingPasses int
}

// mayHaveLostKeys reports whether evictions since the writer's last look can have taken records. While
// some are known to be missing it does not matter: the pass that puts them back finds the others too.
func (s *suspicions) mayHaveLostKeys(now valkeyconn.Memory) bool {
	return now.Evicted > 0 && now.Evicted != s.memory.Evicted && !now.EvictsOnlyExpiring() && s.shortage.bytes == 0
}

// unsure reports whether Valkey cannot be called up to date until a pass has ended. A Valkey that keeps
// evicting other programs' keys is trusted during the rest after a pass that found nothing.
func (s *suspicions) unsure(now valkeyconn.Memory) bool {
	trusted := s.lastWasClean && time.Now().Before(s.urgentAt)
	return s.comparing || (s.suspect || s.mayHaveLostKeys(now)) && !trusted
}

func (s *suspicions) keepsLosing() bool { return time.Since(s.losses[0]) < lossWindow }

func (w *writer) publishSuspicions() { w.suspected.Store(new(w.suspicions)) }

func (w *writer) noteMemory(now valkeyconn.Memory) {
	w.suspect = w.suspect || w.mayHaveLostKeys(now)
	w.memory = now
	w.publishSuspicions()
}

// isCrowded reports whether Valkey would evict keys to take a rewrite.
func isCrowded(m valkeyconn.Memory) bool {
	return m.Evicting != "" && !m.EvictsOnlyExpiring() && m.Evicted > 0 && m.Room < ampleRoom
}

// recurringLoss says how Valkey keeps losing what it is given, or is nil.
func (s *suspicions) recurringLoss() error {
	switch {
	case s.keepsLosing():
		return fmt.Errorf("valkey has lost the dictionaries' write counter more than %d times within a minute", steadyLosses)
	case s.mendingPasses >= driftingPasses:
		return fmt.Errorf("each of the last %d checks found records that Valkey had lost or changed", s.mendingPasses)
	}
	return nil
}

// noteLoss takes in a loss of the write counter, and reports whether to rewrite everything. Where that
// would only evict other keys, or has just failed to last, an urgent pass finds what differs instead.
func (w *writer) noteLoss(isNew bool) (rewrite bool) {
	if isNew {
		copy(w.losses[:], w.losses[1:])
		w.losses[steadyLosses] = time.Now()
	}
	rewrite = !isCrowded(w.memory) && !w.keepsLosing()
	if rewrite {
		w.shortage = shortage{}
	} else {
		w.suspect, w.lastWasClean = true, false
	}
	w.publishSuspicions()
	return rewrite
}

func (w *writer) startUrgentPass() {
	fits := w.shortage.bytes > 0 && w.memory.Room >= w.shortage.bytes+w.margin
	due := w.suspect && !time.Now().Before(w.urgentAt)
	if w.comparing || !fits && !due {
		return
	}
	if fits {
		w.shortage, w.margin = shortage{}, min(2*w.margin, lastMargin)
	}
	w.pass, w.auditAt, w.marksRead = &pass{urgent: true, fits: fits, began: time.Now()}, time.Time{}, false
	w.suspect, w.comparing = false, true
	w.publishSuspicions()
}

func (w *writer) endPass() {
	p := w.pass
	clean := p.mended == 0 && p.shortage.bytes == 0
	if clean {
		w.margin = firstMargin
	}
	if p.urgent {
		w.urgentAt, w.lastWasClean = time.Now().Add(max(time.Second, urgentRest*time.Since(p.began))), clean
	}
	if p.mended == 0 {
		w.mendingPasses = 0
	} else {
		w.mendingPasses++
		w.config.Log.Warn().Int("records", p.mended).Msg("rewriting records that Valkey had lost or changed")
	}
	if p.shortage.bytes > 0 && w.shortage.bytes == 0 {
		w.config.Log.Warn().Int64("bytes", p.shortage.bytes).Msg("Valkey has lost records, and has no room to take them back")
	}
	if w.auditedStrays == nil {
		w.auditedStrays = &strayCursor{}
	}
	w.pass, w.passAt, w.comparing, w.shortage = nil, time.Now().Add(passRest), false, p.shortage
	w.publishSuspicions()
}
