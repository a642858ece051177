//go:build !failpoints

package failpoint

// Reach marks a boundary.
func Reach(string, ...string) {}

// Handle does nothing in a build without failpoints.
func Handle(string, uint64) {}
