package console

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
)

type firingsPage struct {
	wire.FiringList
	// ID is that of the trigger whose firings these are, and empty for those of all.
	ID, State string
	// Trigger is nil if it has been deleted.
	Trigger      *triggerRow
	Tabs         []tabLink
	Newest, Next string
	Sample       sampleEvent
}

// A sampleEvent is what was typed to be tried on a trigger, and what came of it.
type sampleEvent struct {
	Subject, Data, Headers string
	Fires                  bool
	Verdict, Error         string
}

var firingTabs = []choice{
	{"", "All"}, {wire.FiringFailed, "Failed"}, {wire.FiringWaiting, "Waiting"}, {wire.FiringSkipped, "Skipped"}, {wire.FiringDone, "Done"},
}

func (c *Console) firings(r *request) (_ page, err error) {
	data := &firingsPage{ID: r.get("trigger"), State: r.get("state"), Tabs: r.tabs("state", r.get("state"), firingTabs)}
	p := page{template: "firings", Title: "Firings", Section: "triggers", Data: data, LiveURL: r.with()}
	data.FiringList, err = query.Ask(r.ctx, c.Table, wire.ListFirings, wire.FiringListRequest{
		Trigger: data.ID, State: data.State, Cursor: r.get("cursor"),
	})
	if err != nil {
		return page{}, err
	}
	data.Newest = textIf(r.get("cursor") != "", r.fromTheTop())
	data.Next = textIf(data.NextCursor != "", r.with("cursor", data.NextCursor))
	if data.ID == "" {
		return p, nil
	}
	loaded, err := c.loadTrigger(r, data.ID)
	if err != nil {
		return page{}, err
	}
	data.Trigger, p.Title = loaded.Stored, "Firings of "+data.ID
	if data.Trigger != nil {
		p.Title, data.Sample = "Firings of "+data.Trigger.Name, c.trySample(r, data.Trigger.Trigger)
	}
	return p, nil
}

func (c *Console) trySample(r *request, t wire.Trigger) sampleEvent {
	s := sampleEvent{Subject: strings.TrimSpace(r.get("subject")), Data: strings.TrimSpace(r.get("data")), Headers: r.get("headers")}
	if s.Subject == "" {
		// A subject that the topic matches is a place to start from.
		s.Subject = strings.NewReplacer("*", "1", ">", "1").Replace(t.Topic)
		return s
	}
	req, err := s.request()
	var matches wire.Matches
	if err == nil {
		matches, err = query.Ask(r.ctx, c.Table, wire.MatchTriggers, req)
	}
	isThis := func(other wire.Trigger) bool { return other.ID == t.ID }
	switch {
	case err != nil:
		s.Error = err.Error()
	case slices.ContainsFunc(matches.Items, isThis):
		s.Fires, s.Verdict = true, cmp.Or(matches.ReasonFor(t.ID), "the topic matches, and there is no condition")
	case slices.ContainsFunc(matches.Skipped, isThis):
		s.Verdict = matches.ReasonFor(t.ID)
	case slices.ContainsFunc(matches.Disabled, isThis):
		s.Verdict = "the topic matches, but the trigger is off"
	default:
		s.Verdict = "the topic does not match the subject"
	}
	return s
}

func (s sampleEvent) request() (wire.MatchRequest, error) {
	req := wire.MatchRequest{Topic: s.Subject, Headers: map[string]string{}}
	if s.Data != "" {
		if err := json.Unmarshal([]byte(s.Data), &req.Data); err != nil {
			return req, wire.Errorf(wire.BadRequest, "the body is not JSON: %v", err)
		}
	}
	for line := range strings.Lines(s.Headers) {
		name, value, paired := strings.Cut(line, ":")
		name = strings.TrimSpace(name)
		if paired {
			req.Headers[name] = strings.TrimSpace(value)
		} else if name != "" {
			return req, wire.Errorf(wire.BadRequest, "write a header as Name: value, not %q", wire.Clip(name, 80))
		}
	}
	return req, nil
}

func (c *Console) retryFirings(r *request) (page, error) {
	id := r.get("trigger")
	req := wire.FailedFirings{Request: r.once(), Trigger: id, Attribution: r.attribution()}
	outcome, queued, err := send(c, r, wire.RetryFirings, req)
	notice := "retried-all"
	switch {
	case err != nil:
		return page{}, err
	case queued:
		notice = "queued"
	case outcome.More:
		notice = "retried-some"
	case outcome.Count == 0:
		notice = "retried-none"
	}
	return leadTo(link("/firings", "trigger", id), notice)
}
