package console

import (
	"hash/crc32"
	"maps"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rp-dag/rp-dag/web/access"
)

// A visible tab asks for its page again every second, with liveHeader and the ETag that it has. It
// holds no connection open, so tabs cannot use up a browser's six, nor hold up a shutdown. All tabs
// on one address share one rendering, which is made anew only when it may have changed.
const liveHeader = "X-Live"

const (
	// A view is rendered again no sooner than minAge after a change, and after maxAge without one,
	// since durations and health change unannounced.
	minAge = 500 * time.Millisecond
	maxAge = 2500 * time.Millisecond
	// All live views together take about one part in restFactor of one core. Costs are measured on
	// the wall clock, so a busy worker also refreshes less often.
	restFactor = 40
	// The wall clock also counts waiting, as for a silent partition, which must not still a view for long.
	maxRest = 30 * time.Second
	// A view that nobody has asked for in this time is dropped.
	abandonedAfter = 5 * time.Second
	maxLiveViews   = 1000
)

type liveViews struct {
	changes atomic.Uint64

	mu       sync.Mutex
	views    map[liveKey]*liveView
	prunedAt time.Time
}

type liveKey struct {
	role access.Role
	url  string
}

type liveView struct {
	askedAt time.Time // under the lock of liveViews

	mu sync.Mutex
	rendering
	etag       string
	changes    uint64
	renderedAt time.Time
	cost       time.Duration
}

// Changed tells the console that runs, triggers or jobs have changed. It does no work.
func (c *Console) Changed() { c.live.changes.Add(1) }

func (l *liveViews) serve(w http.ResponseWriter, r *request, render func(*request) rendering) {
	v, open := l.find(liveKey{access.RoleOf(r.ctx), r.URL.RequestURI()}, r.now)
	if v == nil {
		http.Error(w, "too many live views", http.StatusServiceUnavailable)
		return
	}
	out, etag := v.refresh(r, l.changes.Load(), open, render)
	w.Header().Set("ETag", etag)
	if out.status == http.StatusOK && r.Header.Get("If-None-Match") == etag {
		w.WriteHeader(http.StatusNotModified)
		return
	}
	out.write(w)
}

// find returns a view, nil if there is no room for it, and the number of views that are open.
func (l *liveViews) find(key liveKey, now time.Time) (*liveView, int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now.Sub(l.prunedAt) > abandonedAfter {
		maps.DeleteFunc(l.views, func(_ liveKey, v *liveView) bool { return now.Sub(v.askedAt) > abandonedAfter })
		l.prunedAt = now
	}
	v := l.views[key]
	if v == nil {
		if len(l.views) >= maxLiveViews {
			return nil, len(l.views)
		}
		v = &liveView{}
		l.views[key] = v
	}
	v.askedAt = now
	return v, len(l.views)
}

// forget drops a shared rendering, so that a tab that has just loaded is never sent an older one.
func (l *liveViews) forget(r *request, url string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.views, liveKey{access.RoleOf(r.ctx), url})
}

func (v *liveView) refresh(r *request, changes uint64, open int, render func(*request) rendering) (rendering, string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if start := time.Now(); v.due(start, changes, open) {
		out := render(r)
		if r.ctx.Err() != nil {
			return out, "" // This tab has left, and its half-made page is of no use to the others.
		}
		v.rendering, v.changes, v.renderedAt, v.cost = out, changes, time.Now(), time.Since(start)
		v.etag = strconv.Quote(strconv.FormatUint(uint64(crc32.ChecksumIEEE(out.body)), 36))
	}
	return v.rendering, v.etag
}

func (v *liveView) due(now time.Time, changes uint64, open int) bool {
	wait := maxAge
	if changes != v.changes {
		wait = minAge
	}
	return now.Sub(v.renderedAt) >= max(wait, min(v.cost*time.Duration(open*restFactor), maxRest))
}
