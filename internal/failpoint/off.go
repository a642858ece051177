//go:build !failpoints

package failpoint

// Reach marks a boundary.
func Reach(string, ...string) {}
