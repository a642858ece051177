package wire

import "strings"

// SkipPrefix and a stream's name make the subject on which a feed that has stopped takes a SkipRequest.
// It is a plain request, since a command would wait in a stream behind the message to be skipped.
const SkipPrefix = "dag.skip."

// A SkipRequest has the message at which a feed has stopped refused unread.
type SkipRequest struct {
	Stream   string `json:"stream"`
	Sequence uint64 `json:"sequence"`
}

// Check returns a bad_request unless the request could name a message of the worker's.
func (r SkipRequest) Check() error {
	if !IsName(r.Stream) || !strings.HasPrefix(r.Stream, "DAG_") {
		return Errorf(BadRequest, "%q is no stream of the worker's, such as %s", Clip(r.Stream, 100), StreamDict)
	}
	if r.Sequence == 0 {
		return Errorf(BadRequest, "a message's sequence is 1 or more")
	}
	return nil
}
