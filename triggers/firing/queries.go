package firing

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// maxShownBody is how much of a body a reply holds, so that it fits a message also in base64.
const maxShownBody = 512 << 10

// states tells what has become of records.
type states struct {
	engine *Engine
	// rules must be no older than the records, or a new trigger's would look dropped.
	rules    *rules
	progress progress
}

// readStates asks NATS about the queues that match a name or *. If that fails it goes by what was last stored, so
// that a firing which has been finished since shows as waiting.
func (e *Engine) readStates(ctx context.Context, queues string) (s states, err error) {
	s = states{engine: e}
	if e.used.Load() && e.config.Owner() == nil {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		if s.progress, err = e.exactProgress(ctx, queues); err == nil {
			return s, nil
		}
	}
	err = e.config.Store.View(func(tx *bolt.Tx) error {
		s.progress, _ = getJSON[progress](tx, stateBucket, progressKey)
		return nil
	})
	return s, err
}

func (s states) stateOf(r *record) string {
	switch {
	case r.phase == skipped:
		return wire.FiringSkipped
	case r.phase == done || r.phase == queued && s.progress.finished(r):
		return wire.FiringDone
	case s.rules.byQueue[r.queue] == nil && s.rules.whole:
		return wire.FiringSkipped
	case r.phase == failed:
		return wire.FiringFailed
	}
	return wire.FiringWaiting
}

func (s states) describe(r *record) wire.Firing {
	state, reason := s.stateOf(r), r.reason
	if state == wire.FiringSkipped && r.phase != skipped {
		reason = reasonDeleted
	}
	if state == wire.FiringWaiting {
		reason = s.whyWaiting(r)
	}
	return r.listed(state, reason)
}

func (s states) whyWaiting(r *record) string {
	if rule := s.rules.byQueue[r.queue]; rule != nil && !rule.current().Enabled {
		return "held while the trigger is off"
	}
	if s.engine.tracking.view.Load().queues[r.queue].isUntaken() {
		return "no runtime takes its trigger's firings"
	}
	if cause := s.engine.handlerError(r.id); cause != "" {
		return "its handler last failed with: " + cause
	}
	return ""
}

func (r *record) listed(state, reason string) wire.Firing {
	return wire.Firing{
		ID: r.id, Trigger: r.trigger, Subject: r.subject, Time: r.time(), State: state, Reason: reason, Origin: r.origin,
	}
}

// List answers wire.ListFirings.
func (e *Engine) List(ctx context.Context, req wire.FiringListRequest) (list wire.FiringList, err error) {
	_, limit, err := wire.Paging{Limit: req.Limit}.Window()
	switch {
	case err != nil:
		return list, err
	case req.State != "" && !slices.Contains(wire.FiringStates, req.State):
		return list, wire.Errorf(wire.BadRequest, "state must be one of %s, not %q",
			strings.Join(wire.FiringStates, ", "), wire.Clip(req.State, 40))
	case req.Cursor != "" && !strings.HasPrefix(req.Cursor, wire.FiringIDPrefix):
		return list, wire.Errorf(wire.BadRequest, "cursor must be the nextCursor of an earlier page")
	}
	s, err := e.readStates(ctx, "*")
	if err != nil {
		return list, err
	}
	err = e.config.Store.View(func(tx *bolt.Tx) error {
		s.rules = e.rulesAt(tx, endOfTime)
		list, err = s.list(ctx, tx, req, limit)
		return err
	})
	return list, err
}

// list reads every record only to count those of a trigger or a state, which no index has. The state of most is
// known to NATS alone, and an index by trigger would cost each firing a further write.
func (s states) list(ctx context.Context, tx *bolt.Tx, req wire.FiringListRequest, limit int) (wire.FiringList, error) {
	var list wire.FiringList
	list.Items = []wire.Firing{}
	rows, unfiltered := rowsBefore(tx, ""), req.Trigger == "" && req.State == ""
	switch {
	case unfiltered:
		rows = rowsBefore(tx, req.Cursor)
	case req.State == wire.FiringFailed:
		rows = failedRows(tx)
	}
	for r := range rows {
		if req.Trigger != "" && r.trigger != req.Trigger || req.State != "" && s.stateOf(&r.record) != req.State {
			continue
		}
		list.TotalCount++
		switch {
		case req.Cursor != "" && string(r.key) >= req.Cursor:
		case len(list.Items) < limit:
			whole, err := decodeRecord(r.key, r.value)
			if err != nil {
				return list, err
			}
			list.Items = append(list.Items, s.describe(whole))
		case limit > 0:
			list.NextCursor = list.Items[limit-1].ID
		}
		if unfiltered && list.TotalCount > limit {
			break
		}
	}
	if unfiltered {
		list.TotalCount = store.BucketOf(tx, recordsBucket).Len()
	}
	return list, ctx.Err()
}

// Get answers wire.GetFiring.
func (e *Engine) Get(ctx context.Context, req wire.FiringRequest) (detail wire.FiringDetail, err error) {
	var r *record
	var current *rules
	err = e.config.Store.View(func(tx *bolt.Tx) error {
		if r, err = findRecord(tx, req.ID); err == nil {
			r.body, current = bytes.Clone(r.body[:min(len(r.body), maxShownBody)]), e.rulesAt(tx, endOfTime)
		}
		return err
	})
	if err != nil {
		return detail, err
	}
	s, err := e.readStates(ctx, r.queue)
	s.rules = current
	detail = wire.FiringDetail{Firing: s.describe(r), Headers: e.maskedHeader(r.header), Size: r.size}
	shown := e.config.Mask.JSON(r.body)
	if len(r.body) == r.size && json.Valid(shown) && utf8.Valid(shown) {
		detail.Data = shown
	} else {
		detail.Bytes = e.config.Mask.InText(shown)
	}
	return detail, err
}
