package access

import (
	"crypto/rand"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
)

// unguessableLength is the length from which a right token never waits behind wrong ones from its address,
// which behind a proxy is everyone's.
const unguessableLength = 24

// A Gate tells who a caller is, by a token or by a session.
type Gate struct {
	Tokens
	sessions *sessions
	guesses  throttle
}

// NewGate returns a Gate that keeps its sessions in a file.
func NewGate(tokens Tokens, sessionFile string) *Gate {
	return &Gate{Tokens: tokens, sessions: loadSessions(sessionFile), guesses: throttle{clearAt: map[netip.Prefix]time.Time{}}}
}

// Identify returns the role that a request's bearer token or, without one, its session gives it.
func (g *Gate) Identify(r *http.Request) (Role, error) {
	if !g.Required() {
		return Writer, nil
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return g.Check(r, token)
	}
	if cookie, err := r.Cookie(g.sessions.CookieName); err == nil {
		return g.roleOfSession(cookie.Value, time.Now()), nil
	}
	return Stranger, nil
}

// Check returns the role of a token that a request presents. After wrong ones from the same address it
// takes its time, or fails with TooManyTries.
func (g *Gate) Check(r *http.Request, token string) (Role, error) {
	role := g.roleOfToken(token)
	if token == "" || role != Stranger && len(strings.TrimSpace(token)) >= unguessableLength {
		return role, nil
	}
	wait, ok := g.guesses.delay(r.RemoteAddr, role == Stranger, time.Now())
	if !ok {
		return Stranger, wire.Errorf(TooManyTries, "too many wrong tokens came from this address; try again in a few seconds")
	}
	// A caller that hangs up or half-closes is not let off, or it would be answered at once.
	time.Sleep(wait)
	return role, nil
}

func (g *Gate) roleOfSession(cookie string, now time.Time) Role {
	return g.roleOf(func(token string) bool { return g.sessions.has(sign(token, cookie), now) })
}

func (g *Gate) newSession(role Role, now time.Time) (cookie string) {
	token := g.Read
	if role == Writer {
		token = g.Write
	}
	cookie = rand.Text()
	g.sessions.add(sign(token, cookie), role, now)
	return cookie
}

// SignIn gives the browser a session in the role that Check has found.
func (g *Gate) SignIn(w http.ResponseWriter, r *http.Request, role Role) {
	g.setCookie(w, r, g.newSession(role, time.Now()), int(sessionLife.Seconds()))
}

// SignOut ends the request's session, for every copy of its cookie.
func (g *Gate) SignOut(w http.ResponseWriter, r *http.Request) error {
	g.setCookie(w, r, "", -1)
	for _, cookie := range r.CookiesNamed(g.sessions.CookieName) {
		if err := g.sessions.remove(sign(g.Write, cookie.Value), sign(g.Read, cookie.Value)); err != nil {
			return err
		}
	}
	return nil
}

func (g *Gate) setCookie(w http.ResponseWriter, r *http.Request, value string, maxAge int) {
	http.SetCookie(w, &http.Cookie{
		Name: g.sessions.CookieName, Value: value, Path: "/", MaxAge: maxAge, HttpOnly: true, Secure: cameOverTLS(r),
		// Lax lets a link in an alert open its run. No GET changes anything.
		SameSite: http.SameSiteLaxMode,
	})
}

// cameOverTLS believes the browser or a proxy. A caller that lies only makes its own cookie stricter.
func cameOverTLS(r *http.Request) bool {
	forwarded := strings.ReplaceAll(strings.ToLower(r.Header.Get("Forwarded")), `"`, "")
	return strings.HasPrefix(r.Header.Get("Origin"), "https://") ||
		strings.HasPrefix(strings.ToLower(r.Header.Get("X-Forwarded-Proto")), "https") ||
		strings.Contains(forwarded, "proto=https")
}
