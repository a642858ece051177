package chaos

import (
	"testing"

	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func TestChaosWithinTheLimitsOfAHostedAccount(t *testing.T) {
	t.Parallel()
	c := newChaos(rig.New(t), false, 0)
	broker := testenv.StartNATS(t, testenv.Hosted(t))
	c.UseNATS(broker.URL)
	c.startUnderLoad()
	c.kill()
	for range 4 {
		c.liveBriefly()
	}
	// More waits than the account lets a consumer have pending.
	c.awaitLoad(testenv.HostedMaxPending+1, c.lanes[0])
	c.Start()
	broker.Restart()
	c.awaitLoad(10, c.lanes...)
	c.requireNothingLost()
}
