// Package access decides who may read and who may write over HTTP.
package access

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Error codes that only HTTP has.
const (
	Unauthorized wire.Code = "unauthorized"
	Forbidden    wire.Code = "forbidden"
	TooManyTries wire.Code = "too_many_tries"
)

// A Role is what a caller may do.
type Role int

// Each role includes those before it.
const (
	Stranger Role = iota
	Reader
	Writer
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

// roleOf returns the role of the token that fits.
func (t Tokens) roleOf(fits func(token string) bool) Role {
	switch {
	case t.Write != "" && fits(t.Write):
		return Writer
	case t.Read != "" && fits(t.Read):
		return Reader
	}
	return Stranger
}

func (t Tokens) roleOfToken(presented string) Role {
	// Signatures have one length, so comparing them does not give the token's away.
	signature := []byte(sign(strings.TrimSpace(presented), ""))
	return t.roleOf(func(token string) bool { return hmac.Equal(signature, []byte(sign(token, ""))) })
}

func sign(token, text string) string {
	mac := hmac.New(sha256.New, []byte(token))
	mac.Write([]byte("rp-dag session " + text))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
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
