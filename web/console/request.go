package console

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/web/access"
)

// A request is an HTTP request whose parameters and form are parsed.
type request struct {
	*http.Request
	ctx context.Context
	now time.Time
}

func (r *request) get(name string) string { return r.Form.Get(name) }

// isRefresh reports a request of the script's for a page that is already shown.
func (r *request) isRefresh() bool { return r.Header.Get(liveHeader) != "" }

func (r *request) canWrite() bool { return access.RoleOf(r.ctx) >= access.Writer }

// number reads a parameter that counts something. An absent one is zero.
func (r *request) number(name string) (int, error) {
	if r.get(name) == "" {
		return 0, nil
	}
	n, err := strconv.ParseUint(r.get(name), 10, 31)
	if err != nil {
		return 0, wire.Errorf(wire.BadRequest, "The parameter %s must be a whole number, not %q.", name, r.get(name))
	}
	return int(n), nil
}

// with returns this page's address with parameters changed, given as name, value, name, value.
// An empty value removes its parameter.
func (r *request) with(changes ...string) string {
	parameters := r.URL.Query()
	parameters.Del(noticeParameter)
	return address(r.URL.EscapedPath(), parameters, changes...)
}

func link(path string, parameters ...string) string {
	return address(path, url.Values{}, parameters...)
}

func address(path string, parameters url.Values, changes ...string) string {
	for i := 0; i < len(changes); i += 2 {
		parameters.Set(changes[i], changes[i+1])
		if changes[i+1] == "" {
			parameters.Del(changes[i])
		}
	}
	if len(parameters) == 0 {
		return path
	}
	return path + "?" + parameters.Encode()
}
