// Package integration holds the black-box tests and the benchmarks. They run the real binary
// against real NATS and Valkey servers on loopback.
package integration
