package cli

import (
	"context"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func TestFollowMissesNoCloseWhenARunEndsBetweenTwoPages(t *testing.T) {
	nc := testenv.Connect(t, testenv.StartNATS(t).URL)
	state := wire.Running
	_, err := nc.Subscribe(wire.QueryPrefix+wire.ExecutionTree.Name, func(m *nats.Msg) {
		page := wire.Tree{Execution: wire.Run{ID: "r", Status: state}}
		if !gjson.GetBytes(m.Data, "cursor").Exists() {
			page.Rows, page.NextCursor = []wire.Row{{ExecutionID: "r", Seq: 1, State: state}}, "second"
		}
		state = wire.Done
		body, _ := wire.Encode(page)
		_ = m.Respond(body)
	})
	require.NoError(t, err)
	c, err := client.New(nc)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	cmd := &cobra.Command{}
	cmd.SetContext(ctx)

	var out strings.Builder
	_, err = followRun(cmd, c, "r", jsonChanges{&out})
	require.NoError(t, err)
	require.Equal(t, `["running","done"]`, gjson.Get(out.String(), "..#.row.state").Raw)
}
