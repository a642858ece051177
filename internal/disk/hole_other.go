//go:build !linux

package disk

import (
	"errors"
	"os"
)

// PunchHole works only on Linux.
func PunchHole(*os.File, int64, int64) error { return errors.ErrUnsupported }
