// Package integration holds the black-box tests, by subject. They run the real binary against real
// NATS and Valkey servers on loopback. Package rig starts those; chaos and bench use it too.
package integration
