// Package access decides who may read and who may write over HTTP.
package access

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Error codes that only HTTP has.
const (
	Unauthorized wire.Code = "unauthorized"
	Forbidden    wire.Code = "forbidden"
)

// A Role is what a caller may do.
type Role int

// Each role includes those before it.
const (
	Stranger Role = iota
	Reader
	Writer
)

const (
	sessionCookie = "rpdag_session"
	sessionLife   = 12 * time.Hour
)

// Tokens are the secrets that callers present. Without any, every caller is a Writer.
type Tokens struct{ Write, Read string }

// Required reports whether callers have to present a token.
func (t Tokens) Required() bool { return t.Write != "" }

func (t Tokens) check() error {
	switch {
	case t.Read != "" && t.Write == "":
		return errors.New("--read-token needs --token as well: without it, anyone may write")
	case t.Read != "" && t.Read == t.Write:
		return errors.New("--read-token must differ from --token, or its holder may write")
	case t.Write != strings.TrimSpace(t.Write) || t.Read != strings.TrimSpace(t.Read):
		return errors.New("--token and --read-token must not start or end with a space or a line break, which no header can carry")
	}
	return nil
}

// Identify returns the role that a request's bearer token or, without one, its session gives it.
func (t Tokens) Identify(r *http.Request) Role {
	if !t.Required() {
		return Writer
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return t.roleOfToken(token)
	}
	if cookie, err := r.Cookie(sessionCookie); err == nil {
		return t.roleOfSession(cookie.Value, time.Now())
	}
	return Stranger
}

func (t Tokens) roleOfToken(presented string) Role {
	// Signatures have one length, so comparing them does not give the token's away.
	return t.roleOfSignature(sign(strings.TrimSpace(presented), ""), "")
}

func (t Tokens) roleOfSession(session string, now time.Time) Role {
	expiry, signature, _ := strings.Cut(session, ".")
	if seconds, err := strconv.ParseInt(expiry, 10, 64); err != nil || now.Unix() > seconds {
		return Stranger
	}
	return t.roleOfSignature(signature, expiry)
}

func (t Tokens) roleOfSignature(signature, text string) Role {
	signedBy := func(token string) bool {
		return token != "" && hmac.Equal([]byte(signature), []byte(sign(token, text)))
	}
	switch {
	case signedBy(t.Write):
		return Writer
	case signedBy(t.Read):
		return Reader
	}
	return Stranger
}

func sign(token, text string) string {
	mac := hmac.New(sha256.New, []byte(token))
	mac.Write([]byte("rp-dag session " + text))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// newSession is an expiry signed with the token. The browser never holds the token itself, the
// worker stores nothing, and changing a token ends its sessions.
func newSession(token string, now time.Time) string {
	expiry := strconv.FormatInt(now.Add(sessionLife).Unix(), 10)
	return expiry + "." + sign(strings.TrimSpace(token), expiry)
}

// SignIn gives the browser a session, and reports false if the token is neither of the two.
func (t Tokens) SignIn(w http.ResponseWriter, r *http.Request, token string) bool {
	if t.roleOfToken(token) == Stranger {
		return false
	}
	setSession(w, r, newSession(token, time.Now()), int(sessionLife.Seconds()))
	return true
}

// SignOut makes the browser forget its session.
func SignOut(w http.ResponseWriter, r *http.Request) { setSession(w, r, "", -1) }

func setSession(w http.ResponseWriter, r *http.Request, value string, maxAge int) {
	http.SetCookie(w, &http.Cookie{
		Name: sessionCookie, Value: value, Path: "/", MaxAge: maxAge, HttpOnly: true,
		// Lax lets a link in an alert open its run. No GET changes anything.
		SameSite: http.SameSiteLaxMode,
		Secure:   strings.HasPrefix(r.Header.Get("Origin"), "https://"),
	})
}

type roleKey struct{}

// WithRole records the caller's role for RoleOf and Require.
func WithRole(ctx context.Context, role Role) context.Context {
	return context.WithValue(ctx, roleKey{}, role)
}

// RoleOf returns the caller's role, which is Stranger unless one was recorded.
func RoleOf(ctx context.Context) Role {
	role, _ := ctx.Value(roleKey{}).(Role)
	return role
}

// Require says why the caller may not act in a role, or is nil.
func Require(ctx context.Context, needed Role) error {
	switch role := RoleOf(ctx); {
	case role >= needed:
		return nil
	case role == Stranger:
		return wire.Errorf(Unauthorized, `this worker needs a valid token; send it as "Authorization: Bearer <token>"`)
	default:
		return wire.Errorf(Forbidden, "this token may only read")
	}
}
