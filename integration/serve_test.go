package integration

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
)

func TestServeStartsAnswersAndStops(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	status, _ := r.get("/healthz")
	require.Equal(t, http.StatusOK, status)
	require.True(t, ask(r, wire.GetStatus, wire.Empty{}).Ready)
	require.Equal(t, 1.0, r.metric("rpdag_ready"))
	r.stop()
}
