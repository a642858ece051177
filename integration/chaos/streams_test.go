package chaos

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func (c *chaosRig) streamOf(lane *chaosLane) jetstream.Stream {
	c.T.Helper()
	stream, err := c.JS.Stream(c.Ctx(), lane.stream)
	require.NoError(c.T, err)
	return stream
}

func (c *chaosRig) deleteConsumers() {
	c.T.Helper()
	for _, lane := range c.lanes {
		testenv.Eventually(c.T, func() error { return c.JS.DeleteConsumer(c.Ctx(), lane.stream, consumer.Name) })
	}
	c.awaitRecovery()
}

// trimHandled removes from each stream what the worker is done with.
func (c *chaosRig) trimHandled() {
	c.T.Helper()
	for _, lane := range c.lanes {
		require.NoError(c.T, c.streamOf(lane).Purge(c.Ctx(), jetstream.WithPurgeSequence(c.streamStatus(lane).Sequence+1)))
	}
	c.awaitRecovery()
}

// recreateStreams deletes the streams when nothing waits in them. The worker has to make them again.
func (c *chaosRig) recreateStreams() {
	c.T.Helper()
	resume := c.settle()
	for _, lane := range c.lanes {
		require.NoError(c.T, c.JS.DeleteStream(c.Ctx(), lane.stream))
		lane.want.Recreated++
	}
	resume()
	c.awaitRecovery()
}

// behindTheWorkersBack changes the streams and adds load to them before the worker can look.
func (c *chaosRig) behindTheWorkersBack(load int, change func()) {
	c.T.Helper()
	resume := c.settle()
	c.natsLink.Cut()
	change()
	resume()
	c.awaitLoad(load, c.lanes...)
	c.natsLink.Mend()
	c.awaitRecovery()
}

// trimUnseen loses two messages of each stream, of which the models know nothing.
func (c *chaosRig) trimUnseen() {
	c.T.Helper()
	c.behindTheWorkersBack(3, func() {
		for i, subject := range []string{wire.SubjectLogCommit, wire.DeleteTrigger.Subject, wire.DropDictionary.Subject} {
			c.Publish(subject, "{}")
			c.Publish(subject, "{}")
			require.NoError(c.T, c.streamOf(c.lanes[i]).Purge(c.Ctx()))
			c.lanes[i].want.Trimmed += 2
		}
	})
}

// rewind takes NATS back over messages that were applied, as a power loss may. Then so much load
// takes their sequences.
func (c *chaosRig) rewind(load int) {
	c.T.Helper()
	earlier := filepath.Join(c.T.TempDir(), "earlier")
	resume := c.settle()
	c.nats.Kill()
	require.NoError(c.T, os.CopyFS(earlier, os.DirFS(c.nats.Dir)))
	c.nats.Restart()
	resume()
	c.awaitRecovery()
	c.behindTheWorkersBack(load, func() {
		c.nats.Kill()
		require.NoError(c.T, errors.Join(os.RemoveAll(c.nats.Dir), os.Rename(earlier, c.nats.Dir)))
		c.nats.Restart()
		for _, lane := range c.lanes {
			lane.want.Rewound++
		}
	})
}

func TestChaosStreamsChangeUnderTheWorker(t *testing.T) {
	rig.OnBothBuses(t, func(t *testing.T, outside bool) {
		c := startChaos(t, outside)
		c.deleteConsumers()
		c.trimHandled()
		c.recreateStreams()
		if outside {
			c.trimUnseen()
			c.rewind(1)
			c.rewind(100)
		}
		c.kill()
		c.Launch()
		c.awaitRecovery()
		c.requireNothingLost()
	})
}
