package integration

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/security"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/integration/rig"
)

func signInCookie(r *rig.Rig, token string, headers ...string) *http.Cookie {
	r.T.Helper()
	reply := r.Fetch(http.MethodPost, "/signin", "token="+token, append(headers, "Content-Type", formType)...)
	cookie, err := http.ParseSetCookie(reply.Header.Get("Set-Cookie"))
	require.NoError(r.T, err, reply.Body)
	return cookie
}

func TestASessionOutlastsARestartButNotSigningOut(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, "--token", "full")
	with := func(c *http.Cookie, method, path string) int {
		return r.Fetch(method, path, "", "Cookie", c.Name+"="+c.Value).Status
	}
	kept := signInCookie(r, "full")
	ended := signInCookie(r, "full", "Host", "dag.example", "X-Forwarded-Proto", "https", "Origin", "https://dag.example")
	require.False(t, kept.Secure)
	require.True(t, ended.Secure)
	require.Equal(t, http.StatusSeeOther, with(ended, http.MethodPost, "/signout"))
	require.Equal(t, http.StatusUnauthorized, with(ended, http.MethodGet, "/"))
	r.Stop()
	r.Start()
	require.Equal(t, http.StatusUnauthorized, with(ended, http.MethodGet, "/"))
	require.Equal(t, http.StatusOK, with(kept, http.MethodGet, "/"))
}

func TestSignInAndFormsBehindATLSProxy(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, "--token", "full")
	proxy := httptest.NewTLSServer(&httputil.ReverseProxy{Rewrite: func(p *httputil.ProxyRequest) {
		p.SetURL(&url.URL{Scheme: "http", Host: r.HTTPAddr})
	}})
	t.Cleanup(proxy.Close)
	tab := openTab(r, startBrowser(t), "/healthz")
	_, err := chromedp.Call(tab.patience(), security.SetIgnoreCertificateErrors, security.SetIgnoreCertificateErrorsParams{Ignore: true})
	require.NoError(t, err)
	tab.base = proxy.URL

	tab.visit("/signin")
	tab.submit("[name=token]", "wrong"+enter)
	tab.shows("main", "not one of this worker’s tokens")
	tab.submit("[name=token]", "full"+enter)
	tab.shows("h1", "Overview")
	jar, err := chromedp.Call(tab.patience(), network.GetCookies, network.GetCookiesParams{})
	require.NoError(t, err)
	require.Len(t, jar.Cookies, 1)
	require.True(t, jar.Cookies[0].Secure)

	tab.visit("/triggers/new?topic=a.b")
	tab.keys("#script", "w.js")
	tab.submit("#form [name=name]", "Through the proxy"+enter)
	tab.shows("#list", "Through the proxy")
}
