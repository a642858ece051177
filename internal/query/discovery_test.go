package query

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/nats-io/nats.go/micro"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/internal/version"
)

func TestNATSMicroSeesErrorsTimesAndTheBuild(t *testing.T) {
	const work = 20 * time.Millisecond
	table := NewTable(zerolog.Nop(), prometheus.NewRegistry())
	Handle(table, wire.Query[wire.Empty, wire.Empty]{Name: "slow"}, func(context.Context, wire.Empty) (wire.Empty, error) {
		time.Sleep(work)
		return wire.Empty{}, nil
	})
	nc := testenv.Connect(t, testenv.StartNATS(t).URL)
	service, err := Serve(nc, table, "q.", func() int { return 1000 })
	require.NoError(t, err)
	defer service.Close()
	ask := func(subject, body string) []byte {
		reply, err := nc.Request(subject, []byte(body), testenv.Patience)
		require.NoError(t, err)
		return reply.Data
	}
	for _, body := range []string{"", "{}", `{"secret":1}`} {
		ask("q.slow", body)
	}

	var ping micro.Ping
	require.NoError(t, json.Unmarshal(ask("$SRV.PING", ""), &ping))
	require.Equal(t, semanticVersion(version.String()), ping.Version)
	var info micro.Info
	require.NoError(t, json.Unmarshal(ask("$SRV.INFO.rp-dag", ""), &info))
	require.Equal(t, "q.slow", info.Endpoints[0].Subject)
	var stats micro.Stats
	require.NoError(t, json.Unmarshal(ask("$SRV.STATS.rp-dag."+ping.ID, ""), &stats))
	got := stats.Endpoints[0]
	require.Equal(t, [2]int{3, 1}, [2]int{got.NumRequests, got.NumErrors})
	require.Equal(t, "bad_request", got.LastError)
	require.GreaterOrEqual(t, got.ProcessingTime, 2*work)
	require.Equal(t, got.ProcessingTime/3, got.AverageProcessingTime)
}

func TestABuildsVersionIsSpelledAsASemanticOne(t *testing.T) {
	for build, want := range map[string]string{
		"v1.2.3":                              "1.2.3",
		"v1.2.3-4-gf252c77-dirty":             "1.2.3-4-gf252c77-dirty",
		"v0.0.0-20270102180127-f252c77+dirty": "0.0.0-20270102180127-f252c77+dirty",
		"f252c77-dirty":                       "0.0.0+f252c77-dirty",
		"nightly/2027.01":                     "0.0.0+nightly-2027-01",
	} {
		require.Equal(t, want, semanticVersion(build))
	}
}
