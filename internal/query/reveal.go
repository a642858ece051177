package query

import "context"

type revealKey struct{}

// WithReveal marks a caller who may see what masking hides: one over NATS, or with the full token.
func WithReveal(ctx context.Context) context.Context {
	return context.WithValue(ctx, revealKey{}, true)
}

// MayReveal reports whether the caller may see what masking hides. Only a query whose purpose is the real
// value asks this; every other reply is masked for all.
func MayReveal(ctx context.Context) bool { return ctx.Value(revealKey{}) != nil }
