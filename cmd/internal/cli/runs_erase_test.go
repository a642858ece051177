package cli

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func TestAnErasureSelectsAllRunsOrNone(t *testing.T) {
	conn, err := nats.Connect(testenv.StartNATS(t).URL)
	require.NoError(t, err)
	defer conn.Close()
	c, err := client.New(conn)
	require.NoError(t, err)
	cmd := &cobra.Command{}
	cmd.SetContext(t.Context())

	// Each search runs out of time twice, and then gets the last page.
	for last, refusal := range map[string]string{
		`{"items":[{"id":"b"}]}`:                                             "",
		`{"items":[{"id":"b"}],"partial":true}`:                              "did not reach all runs",
		`{"items":[{"id":"b"}],"damaged":true}`:                              "damage in the log",
		`{"error":{"code":"unavailable","message":"partition 1 is silent"}}`: "partition 1 is silent",
	} {
		pages := map[string]string{
			"":  `{"items":[{"id":"a"}],"partial":true,"nextCursor":"1"}`,
			"1": `{"items":[],"partial":true,"nextCursor":"2"}`,
			"2": last,
		}
		worker, err := conn.Subscribe(wire.QueryPrefix+wire.ListExecutions.Name, func(m *nats.Msg) {
			var req wire.ListExecutionsRequest
			assert.NoError(t, wire.Decode(m.Data, &req))
			reply := &nats.Msg{Data: []byte(pages[req.Cursor])}
			if strings.HasPrefix(pages[req.Cursor], `{"error"`) {
				reply.Header = nats.Header{micro.ErrorCodeHeader: {"503"}}
			}
			assert.NoError(t, m.RespondMsg(reply))
		})
		require.NoError(t, err)
		ids, err := selectAllRuns(cmd, c, &runSelection{})
		if refusal == "" {
			require.NoError(t, err)
			require.Equal(t, []string{"a", "b"}, ids)
		} else {
			require.ErrorContains(t, err, refusal, last)
			require.Empty(t, ids)
		}
		require.NoError(t, worker.Unsubscribe())
	}
}
