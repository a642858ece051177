package integration

import "testing"

func TestChaosAFullDisk(t *testing.T) {
	onBothBuses(t, func(t *testing.T, outside bool) {
		c := newChaos(newSmallDiskRig(t), outside, 0)
		c.startUnderLoad()
		var free func()
		full := outage{"disk", func() { free = c.fillDisk(0) }, func() { free() }}
		_, valkeyCut, _ := c.valkeyOutages()
		c.suffer(full)
		c.suffer(full, valkeyCut)
		c.startDuring(full)
		c.requireNothingLost()
	})
}
