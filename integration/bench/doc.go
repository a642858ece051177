// Package bench holds the benchmarks, with the plain worker and the peers that they compare against.
package bench
