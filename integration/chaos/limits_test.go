package chaos

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func TestChaosWithinTheLimitsOfAHostedAccount(t *testing.T) {
	t.Parallel()
	c := newChaos(rig.New(t), false, 0)
	broker := testenv.StartNATS(t, testenv.Hosted(t))
	c.UseNATS(broker.URL)
	// So small a bound keeps checkpoints coming, and the kills fall among them.
	small := bus.DictStream()
	small.MaxBytes = 16 << 10
	rig.Surely(c.JS.CreateStream(c.Ctx(), small))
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
	c.Stop()
	require.Greater(t, c.streamOf(c.lanes[2]).CachedInfo().State.FirstSeq, uint64(1))
	require.NoError(t, os.Remove(filepath.Join(c.Data, "dict.db")))
	c.Start("--adopt")
	c.requireNothingLost()
}
