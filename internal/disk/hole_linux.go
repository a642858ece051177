package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

// PunchHole gives a part of a file back to the file system. It reads as zeros afterwards, and the file keeps
// its size. Where that cannot be done, the error is errors.ErrUnsupported.
func PunchHole(file *os.File, offset, length int64) error {
	return unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length)
}
