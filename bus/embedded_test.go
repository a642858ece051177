package bus

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheEmbeddedServerSyncsEveryMessage(t *testing.T) {
	require.True(t, openEmbedded(t).embedded.current.Load().JetStreamConfig().SyncAlways)
}
