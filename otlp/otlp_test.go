package otlp

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// A client connects only when it is started, and none here is.
func TestThereIsAClientOnlyForAnEndpointThatIsGiven(t *testing.T) {
	const endpoint = "http://collector.invalid"
	for _, c := range []struct {
		flag      string
		variables map[string]string
		want      bool
		refusal   string
	}{
		{},
		{variables: map[string]string{"OTEL_TRACES_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}},
		{variables: map[string]string{endpointVariable: endpoint, "OTEL_SDK_DISABLED": "TRUE"}},
		{variables: map[string]string{endpointVariable: endpoint, "OTEL_TRACES_EXPORTER": "none"}},
		{variables: map[string]string{tracesEndpointVariable: endpoint}, want: true},
		{flag: endpoint, variables: map[string]string{"OTEL_SDK_DISABLED": "true"}, want: true},
		{flag: "collector.invalid:4318", refusal: "--otlp-endpoint must be a URL that begins with http://"},
		{flag: "http://:4318", refusal: "--otlp-endpoint must be a URL"},
		{flag: "https://me:hunter2@collector.invalid", refusal: "OTEL_EXPORTER_OTLP_HEADERS"},
		{variables: map[string]string{endpointVariable: "http://hunter2 x"}, refusal: endpointVariable + " must be a URL"},
		{flag: endpoint, variables: map[string]string{"OTEL_EXPORTER_OTLP_PROTOCOL": "udp"}, refusal: `or grpc, not "udp"`},
	} {
		client, err := NewClient(c.flag, func(name string) string { return c.variables[name] })
		require.Equal(t, c.want, client != nil, "%+v", c)
		if c.refusal == "" {
			require.NoError(t, err)
			continue
		}
		require.ErrorContains(t, err, c.refusal)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestTheQueueIsBoundedAndKeepsItsOrder(t *testing.T) {
	q := newQueue()
	require.Zero(t, q.add([]string{"z", "z"}))
	var roots []string
	for i := range maxQueued + 5 {
		roots = append(roots, fmt.Sprint(i))
	}
	require.Equal(t, 6, q.add(append(roots, "z")))
	require.Len(t, q.roots(), maxQueued)
	require.Equal(t, "z", q.roots()[0])
}
