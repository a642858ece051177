package integration

import (
	"context"
	"errors"
	"html"
	"net/http"
	"net/url"
	"regexp"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

var formAction = regexp.MustCompile(`<form id="form"[^>]* action="([^"]*)"`)

// openConfirmation opens a page, and returns what sends its form with fields given as name, value, name, value.
func openConfirmation(r *rig.Rig, path string) (confirm func(typed ...string) rig.HTTPReply) {
	r.T.Helper()
	_, page := r.Get(path)
	action := formAction.FindStringSubmatch(page)
	require.NotNil(r.T, action, page)
	form := readForm(r, path)
	return func(typed ...string) rig.HTTPReply {
		fields := form.retyped(typed...)
		return postForm(r, html.UnescapeString(action[1]), fields.Encode())
	}
}

// ledTo returns the address that a reply redirects to.
func ledTo(t testing.TB, reply rig.HTTPReply) string {
	t.Helper()
	require.Equal(t, http.StatusSeeOther, reply.Status, reply.Body)
	return reply.Header.Get("Location")
}

func TestConsoleShowsRetriesAndRerunsFirings(t *testing.T) {
	t.Parallel()
	r := startOnOutsideNATS(t, "--firing-pause", "5ms")
	requireTexts(t, pageText(r, 200, "/firings"), "No firing is kept")
	r.AddDurable("pay", "pay.*", wire.Durability{When: "data.total > 100"})
	var mended atomic.Bool
	r.RunTriggerCache(testenv.Connect(t, r.NATSURL), client.TriggerCacheConfig{Handle: func(context.Context, client.Firing) error {
		if mended.Load() {
			return nil
		}
		return errors.New("billing is down")
	}})
	emit(r, "pay.eu", `{"total":1}`, `{"total":101,"password":"hunter2"}`, `{"total":102}`, `{"total":103}`)
	failed := r.AwaitFirings("pay", wire.FiringFailed, 3)
	first := "/firing?id=" + failed[2].ID
	requireTexts(t, pageText(r, 200, "/firings?trigger=pay"), "data.total > 100", "Failed 3", "4 records kept", "skipped", "billing is down")
	require.NotContains(t, pageText(r, 200, "/firings?state=skipped"), "billing is down")
	requireTexts(t, pageText(r, 200, "/firings?state=failed&cursor="+failed[1].ID), failed[2].ID, "First")
	requireTexts(t, pageText(r, 200, first), "kept for a retry", `"total": 101`, `"password": "[masked]"`, "The log has no run")

	mended.Store(true)
	act, late := openConfirmation(r, first), openConfirmation(r, first)
	for range 2 {
		requireTexts(t, pageText(r, 200, ledTo(t, act("do", "retry"))), "handed to runtimes again")
	}
	r.AwaitFirings("pay", wire.FiringDone, 1)
	refusal := late("do", "discard", "reason", "typed in vain")
	require.Equal(t, http.StatusConflict, refusal.Status)
	requireTexts(t, refusal.Body, "has not failed", "typed in vain")
	ledTo(t, openConfirmation(r, "/firing?id="+failed[1].ID)("do", "discard", "reason", "a duplicate"))
	r.AwaitPage("/firings?state=skipped", "discarded, by console: a duplicate")
	require.Contains(t, ledTo(t, postForm(r, "/firings/retry", "trigger=pay")), "retried-all")
	require.Contains(t, ledTo(t, postForm(r, "/firings/retry", "trigger=pay")), "retried-none")
	r.AwaitFirings("pay", wire.FiringDone, 2)

	r.Commit(closedRun("root", wire.Done, 1788000000000, `,"labels":{"firing":"`+failed[2].ID+`"}`),
		closedRun("child", wire.Done, 1788000000000, `,"parentExecutionId":"root"`), rig.DoneRun("by-hand"))
	require.Equal(t, first, linkIn(r, "/runs/root", `id="firing" href="([^"]*)"`))
	require.Equal(t, []string{"root"}, listedRuns(r, first))
	require.Equal(t, first, ledTo(t, r.Fetch(http.MethodGet, "/rerun?run=child", "")))
	requireTexts(t, pageText(r, 404, "/rerun?run=by-hand"), "no firing is known")
	rerun := ledTo(t, act("do", "rerun", "reason", "once more"))
	require.Equal(t, rerun, ledTo(t, act("do", "rerun", "reason", "once more")), "a double click fires once")
	requireTexts(t, pageText(r, 200, rerun), "rerun of "+failed[2].ID+", by console: once more", `"total": 101`)
	r.AwaitFirings("pay", wire.FiringDone, 3)
}

func TestConsoleTriesASampleEventAndListsRuntimes(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	r.AddDurable("pay", "pay.*", wire.Durability{When: "data.total > 100"})
	r.AddDurable("yearly", "", wire.Durability{Schedule: "30 6 1 1 *"})
	r.AddTrigger("plain", "plain")
	for _, c := range []struct{ subject, data, headers, want string }{
		{"pay.eu", `{"total":101}`, "A: b\r\n", "It would fire"},
		{"pay.eu", `{"total":100}`, "", "It would not fire"},
		{"plain", `{"total":101}`, "", "the topic does not match"},
		{"pay.eu", `{total}`, "", "Not tried: the body is not JSON"},
		{"pay.eu", `{}`, "A", "Not tried: write a header as Name: value"},
	} {
		sample := url.Values{"trigger": {"pay"}, "subject": {c.subject}, "data": {c.data}, "headers": {c.headers}}
		requireTexts(t, pageText(r, 200, "/firings?"+sample.Encode()), c.want, c.data, "No firing is kept")
	}
	requireTexts(t, pageText(r, 200, "/firings?trigger=yearly"), "Next times", "06:30:00 UTC")
	requireTexts(t, pageText(r, 200, "/firings?trigger=plain"), "is best effort")
	requireTexts(t, pageText(r, 404, "/firings?trigger=absent"), "There is no trigger")

	requireTexts(t, pageText(r, 200, "/runtimes"), "No runtime is known")
	revision := r.StoredTriggers().Revision
	for _, report := range []wire.RuntimeReport{
		{Name: "current", Revision: revision, Firings: true},
		{Name: "old", Revision: 1},
		{Name: "deaf", Revision: revision, Failures: []wire.ListenerFailure{{Trigger: "plain", Error: "permissions violation"}}},
	} {
		rig.Ask(r, wire.ActiveTriggersFor, wire.ActiveRequest{Runtime: &report})
	}
	requireTexts(t, pageText(r, 200, "/runtimes"),
		"current up to date", "old other triggers", "and the worker has 3", "deaf cannot serve all", "plain permissions violation")
}
