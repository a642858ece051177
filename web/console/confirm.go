package console

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A confirmation is the form that carries out what its page has shown.
type confirmation struct {
	// Action is the page's own address, so that a refusal can show the page again.
	Action, Reason string
	// Seen is a digest of what was shown, where that has to be still so.
	Seen string
	// Nonce tells one showing of the form from the next.
	Nonce string
}

func (r *request) confirmation(action, seen string) confirmation {
	form := confirmation{Action: action, Seen: seen, Reason: r.attribution().Reason}
	// A refresh leaves the form alone, and a nonce would make each one look like news.
	if !r.isRefresh() {
		form.Nonce = rand.Text()
	}
	return form
}

// once is the same when one confirmation is sent twice, as by a double click.
func (r *request) once() wire.Request {
	if r.get("nonce") == "" {
		return wire.Request{}
	}
	return wire.Request{RequestID: "console-" + digest(r.Form.Encode())}
}

// digest is the same for equal values. A pointer in one counts by its address.
func digest[T any](value T) string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%#v", value)))
}

// refused shows a confirmation's page again, with what was typed and why it was not carried out.
func refused(r *request, v view, failure error) (page, error) {
	p, err := v(r)
	if err != nil {
		return page{}, failure
	}
	p.failure = failure
	return p, nil
}
