// Package disk tells how much room the data folder has and how much of it must stay free, and gives room back.
package disk

import (
	"fmt"
	"os"
	"syscall"
)

const (
	// maxReserve is room for the largest transaction, for retention's own writes and for the embedded NATS.
	maxReserve = 256 << 20
	// minReserve is room for a usual transaction.
	minReserve = 16 << 20
)

// Usage is a file system's size, and the part of it that this process may still write.
type Usage struct{ Free, Total int64 }

// Measure is cheap enough to call before each transaction.
func Measure(dir string) (Usage, error) {
	var fs syscall.Statfs_t
	if err := syscall.Statfs(dir, &fs); err != nil {
		return Usage{}, fmt.Errorf("measure the free space of %s: %w", dir, err)
	}
	block := int64(fs.Bsize) //nolint:unconvert // its type differs between systems
	return Usage{Free: int64(fs.Bavail) * block, Total: int64(fs.Blocks) * block}, nil
}

// Reserve is the room that intake leaves free: an eighth of the disk within those bounds, and never
// more than a quarter.
func (u Usage) Reserve() int64 { return min(max(u.Total/8, minReserve), maxReserve, u.Total/4) }

// Taken is the room that a file takes, which is less than its size if it has holes.
func Taken(file *os.File) (int64, error) {
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	const blockBytes = 512
	return info.Sys().(*syscall.Stat_t).Blocks * blockBytes, nil
}
