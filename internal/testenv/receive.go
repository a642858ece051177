package testenv

import (
	"testing"
	"time"
)

// Receive returns the next value of c, or the zero value if c is closed. It fails the test after Patience.
func Receive[T any](t testing.TB, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(Patience):
		t.Fatalf("nothing came within %s", Patience)
	}
	return value
}
