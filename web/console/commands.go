package console

import (
	"encoding/json"
	"errors"
	"net/url"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/worker/outbox"
)

// noticeParameter tells the page after a form what was done. It names a text, so a link cannot dictate one.
const noticeParameter = "done"

var notices = map[string]string{
	"created":  "The trigger is created.",
	"saved":    "The trigger is saved.",
	"on":       "The trigger is on.",
	"off":      "The trigger is off.",
	"deleted":  "The trigger is deleted. Its history stays.",
	"label":    "The definition is saved.",
	"backfill": "The backfill has started.",
	"queued":   "Your edit is queued. It is safe on disk, and takes effect in its turn.",

	"retried":      "The firing is handed to runtimes again.",
	"retried-all":  "The failed firings are handed to runtimes again.",
	"retried-some": "The oldest failed firings are handed to runtimes again. Retry once more for the rest.",
	"retried-none": "No failed firing was left to retry.",
	"discarded":    "The firing is discarded.",
	"fired":        "The event is fired again. This is the new firing.",

	"erased":       "The runs are erased.",
	"erased-some":  "The runs are erased, except for damaged ones, which stay until rp-dag check --repair.",
	"erased-none":  "No such run was left to erase.",
	"erase-queued": "The erasure is queued, and is listed here once it is carried out.",

	"reverted":      "The revert is stored, as a new change.",
	"reverted-some": "The revert is stored, without what could not be put back.",
	"reverted-none": "There was nothing to put back.",
}

// submit carries out a command, and leads to an address with the notice, or with word that it is queued.
func submit[Req, Outcome any](c *Console, r *request, cmd wire.Command[Req, Outcome], req Req, then, notice string) (page, error) {
	_, queued, err := send(c, r, cmd, req)
	if err != nil {
		return page{}, err
	}
	if queued {
		notice = "queued"
	}
	return leadTo(then, notice)
}

// send carries out a command. One that is queued has no outcome yet.
func send[Req, Outcome any](c *Console, r *request, cmd wire.Command[Req, Outcome], req Req) (outcome Outcome, queued bool, err error) {
	body, err := wire.Encode(req)
	if err != nil {
		return outcome, false, err
	}
	reply, err := c.Outbox.Submit(r.ctx, cmd.Subject, body)
	if _, queued = errors.AsType[*outbox.Queued](err); queued {
		return outcome, true, nil
	}
	if err == nil {
		err = json.Unmarshal(reply, &outcome)
	}
	return outcome, false, err
}

func leadTo(target, notice string) (page, error) {
	u, err := url.Parse(target)
	if err != nil {
		return page{}, err
	}
	return page{redirect: address(u.EscapedPath(), u.Query(), noticeParameter, notice), Notice: notices[notice]}, nil
}

// actor is what the history says of an edit made here. A token names no person.
const actor = "console"

func (r *request) attribution() wire.Attribution {
	return wire.Attribution{Actor: actor, Reason: strings.TrimSpace(r.get("reason"))}
}
