package chaos

import (
	"testing"

	"github.com/rp-dag/rp-dag/integration/rig"
)

func TestChaosAFullDisk(t *testing.T) {
	rig.OnBothBuses(t, func(t *testing.T, outside bool) {
		c := newChaos(rig.NewOnSmallDisk(t), outside, 0)
		c.startUnderLoad()
		var free func()
		full := outage{"disk", func() { free = c.FillDisk(0) }, func() { free() }}
		_, valkeyCut, _ := c.valkeyOutages()
		c.suffer(full)
		c.suffer(full, valkeyCut)
		c.startDuring(full)
		c.requireNothingLost()
	})
}
