package console

import (
	"errors"
	"net/url"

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
}

// submit carries out a command, and leads to an address with the notice, or with word that it is queued.
func submit[Req, Outcome any](c *Console, r *request, cmd wire.Command[Req, Outcome], req Req, then, notice string) (page, error) {
	body, err := wire.Encode(req)
	if err == nil {
		_, err = c.Outbox.Submit(r.ctx, cmd.Subject, body)
	}
	if _, queued := errors.AsType[*outbox.Queued](err); queued {
		notice, err = "queued", nil
	}
	if err != nil {
		return page{}, err
	}
	return leadTo(then, notice)
}

func leadTo(target, notice string) (page, error) {
	u, err := url.Parse(target)
	if err != nil {
		return page{}, err
	}
	return page{redirect: address(u.EscapedPath(), u.Query(), noticeParameter, notice), Notice: notices[notice]}, nil
}
