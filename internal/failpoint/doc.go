// Package failpoint lets crash tests kill the process at a named boundary.
// Without the failpoints build tag it compiles to nothing.
package failpoint
