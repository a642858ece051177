package api

import (
	"crypto/rand"
	"errors"
	"net/http"
	"reflect"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
)

// erase is the one command that goes to every partition, since an HTTP caller cannot choose a subject.
func (a *API) erase(w http.ResponseWriter, r *http.Request) error {
	body, err := readRequest(r, fieldKinds(reflect.TypeFor[wire.EraseRequest]()))
	if err != nil {
		return err
	}
	req, err := wire.DecodeErasure(body)
	if err != nil {
		return err
	}
	requestID := req.EnsureRequestID(rand.Text())
	outcome, err := a.Erase(r.Context(), req)
	if errors.Is(err, client.ErrQueued) {
		return writeJSON(w, http.StatusAccepted, Queued{Status: "queued", RequestID: requestID, Message: err.Error()})
	}
	if err != nil {
		return wire.Errorf(wire.AsError(err).Code, "%v", err)
	}
	return writeJSON(w, http.StatusOK, outcome)
}
