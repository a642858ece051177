package rig

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/internal/testenv"
)

// An HTTPReply is an answer of the worker, read whole. Redirects are not followed.
type HTTPReply struct {
	Status int
	Header http.Header
	Body   string
}

func (h HTTPReply) Field(path string) string { return gjson.Get(h.Body, path).String() }

// patientTransport never sends a body that the worker is about to refuse, which could lose the answer.
var patientTransport = &http.Transport{ExpectContinueTimeout: testenv.Patience}

// Fetch makes a request with headers given as name, value, name, value.
func (r *Rig) Fetch(method, path, body string, headers ...string) HTTPReply {
	r.T.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, "http://"+r.HTTPAddr+path, strings.NewReader(body))
	require.NoError(r.T, err)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	req.Host = req.Header.Get("Host")
	resp, err := patientTransport.RoundTrip(req)
	require.NoError(r.T, err)
	defer func() { _ = resp.Body.Close() }()
	raw, err := io.ReadAll(resp.Body)
	require.NoError(r.T, err)
	return HTTPReply{resp.StatusCode, resp.Header, string(raw)}
}

func (r *Rig) PostAPI(name, body string, headers ...string) HTTPReply {
	r.T.Helper()
	return r.Fetch(http.MethodPost, "/api/v1/"+name, body, headers...)
}

// Get fetches a path from the worker. The status is zero if nothing answers.
func (r *Rig) Get(path string) (status int, body string) {
	resp, err := (&http.Client{Timeout: testenv.Patience}).Get("http://" + r.HTTPAddr + path)
	if err != nil {
		return 0, err.Error()
	}
	defer func() { _ = resp.Body.Close() }()
	raw, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, string(raw)
}

// Metric returns one series, named as /metrics spells it, labels included.
func (r *Rig) Metric(series string) float64 {
	r.T.Helper()
	_, page := r.Get("/metrics")
	_, rest, found := strings.Cut(page, "\n"+series+" ")
	require.True(r.T, found, "no metric %s", series)
	line, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(line, 64)
	require.NoError(r.T, err)
	return value
}

// AwaitPage waits until a path's body holds a text.
func (r *Rig) AwaitPage(path, text string) {
	r.T.Helper()
	testenv.Eventually(r.T, func() error {
		if _, body := r.Get(path); !strings.Contains(body, text) {
			return fmt.Errorf("%s lacks %q:\n%s", path, text, body)
		}
		return nil
	})
}
