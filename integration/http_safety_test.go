package integration

import (
	"net/http"
	"net/url"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
)

const formType = "application/x-www-form-urlencoded"

func TestHTTPRefusesForeignHostsAndCrossSiteWrites(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	for _, path := range []string{"/", "/api/v1/status", "/metrics"} {
		for host, status := range map[string]int{"localhost:7450": 200, "[::1]": 200, "rebound.example": 403, "127.0.0.1.example:7450": 403} {
			require.Equal(t, status, r.Fetch(http.MethodGet, path, "", "Host", host).Status, "%s at %s", path, host)
		}
	}
	for _, from := range [][]string{{"Origin", "https://other.example"}, {"Origin", "null"}, {"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}} {
		require.Equal(t, http.StatusForbidden, r.PostAPI("createTrigger", "{"+invoiceTriggerJSON+"}", from...).Status, from)
		form := r.Fetch(http.MethodPost, "/triggers/new", "name=n&topic=t&script=s", append(from, "Content-Type", formType)...)
		require.Equal(t, http.StatusForbidden, form.Status, from)
	}
	require.Empty(t, rig.Ask(r, wire.ListTriggers, wire.TriggerListRequest{}).Items)
	own := postUntilAnswered(r, "createTrigger", `{"requestId":"own",`+invoiceTriggerJSON+"}", "Origin", "http://"+r.HTTPAddr)
	require.Equal(t, http.StatusOK, own.Status)

	policy := r.Fetch(http.MethodGet, "/", "").Header.Get("Content-Security-Policy")
	require.Contains(t, policy, "default-src 'none'")
	require.Contains(t, policy, "frame-ancestors 'none'")
	require.NotContains(t, policy, "unsafe")
}

func TestHTTPTokens(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, "--token", "full-s3cret", "--read-token", "view-s3cret")
	signIn := func(token, next string) rig.HTTPReply {
		return r.Fetch(http.MethodPost, "/signin", url.Values{"token": {token}, "next": {next}}.Encode(), "Content-Type", formType)
	}
	session := func(token string) []string {
		cookie, err := http.ParseSetCookie(signIn(token, "/").Header.Get("Set-Cookie"))
		require.NoError(t, err)
		require.True(t, cookie.HttpOnly)
		require.Equal(t, http.SameSiteLaxMode, cookie.SameSite)
		require.NotContains(t, cookie.Value, token)
		return []string{"Cookie", cookie.Name + "=" + cookie.Value}
	}
	bearer := func(token string) []string { return []string{"Authorization", "Bearer " + token} }

	for _, caller := range []struct {
		headers     []string
		read, write int
	}{
		{nil, 401, 401},
		{bearer(""), 401, 401},
		{bearer("full-s3cre"), 401, 401},
		{[]string{"Cookie", "rpdag_session=full-s3cret"}, 401, 401},
		{bearer("view-s3cret"), 200, 403},
		{session("view-s3cret"), 200, 403},
		{bearer("full-s3cret"), 200, 200},
		{session("full-s3cret"), 200, 200},
	} {
		for _, path := range []string{"/healthz", "/readyz"} {
			require.Equal(t, http.StatusOK, r.Fetch(http.MethodGet, path, "", caller.headers...).Status)
		}
		for _, path := range []string{"/", "/runs", "/triggers", "/dictionaries", "/metrics", "/api/v1/stats", "/api/v1/outbox", "/api/v1/openapi.json"} {
			require.Equal(t, caller.read, r.Fetch(http.MethodGet, path, "", caller.headers...).Status, "%s with %v", path, caller.headers)
			live := r.Fetch(http.MethodGet, path, "", append(caller.headers, "X-Live", "1")...)
			require.Equal(t, caller.read, live.Status, "live %s with %v", path, caller.headers)
		}
		require.Equal(t, caller.read, r.PostAPI("listTriggers", "{}", caller.headers...).Status)
		require.Equal(t, caller.write, postUntilAnswered(r, "deleteTrigger", `{"requestId":"d","id":"x"}`, caller.headers...).Status)
		require.Equal(t, caller.write, getAPI(r, "admin/backup", caller.headers...).Status)
		if caller.write != http.StatusOK {
			for _, path := range []string{
				"/api/v1/admin/projections/d/backfill", "/triggers/new", "/trigger", "/trigger/switch", "/trigger/delete",
				"/dictionary/labels", "/dictionary/backfill",
			} {
				require.Equal(t, caller.write, r.Fetch(http.MethodPost, path, "", caller.headers...).Status, path)
			}
		}
	}

	wrong := signIn("wrong-s3cret", "/")
	require.Equal(t, http.StatusUnauthorized, wrong.Status)
	require.Empty(t, wrong.Header.Get("Set-Cookie"))
	require.NotContains(t, wrong.Body+r.Worker.Output(), "s3cret")
	require.Equal(t, "/run?id=a", signIn("view-s3cret", "/run?id=a").Header.Get("Location"))
	for _, away := range []string{"https://other.example/", "//other.example", `/\other.example`, "/\t/other.example", `/a/../\other.example`} {
		require.Equal(t, "/", signIn("view-s3cret", away).Header.Get("Location"), away)
	}
}

func TestHTTPSettingsThatProtectNothingStopServeBeforeItOpensAnything(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	for want, flags := range map[string][]string{
		// An address for documentation, which no machine has: listening on it would fail with other words.
		"reaches beyond loopback":    {"--http", "192.0.2.1:7450"},
		"--read-token needs --token": {"--read-token", "view"},
		"must differ":                {"--token", "same", "--read-token", "same"},
	} {
		r.Launch(flags...)
		expectRefusal(r, want)
		files, err := os.ReadDir(r.Data)
		require.NoError(t, err)
		require.Empty(t, files, want)
	}
}
