package bench

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/integration/rig"
)

// BenchmarkTypeScriptRecorder reports the figures of sdk/typescript/bench/recorder.ts, and holds them to its targets.
func BenchmarkTypeScriptRecorder(b *testing.B) {
	for _, engine := range rig.Engines {
		b.Run(engine, func(b *testing.B) {
			cmd := rig.SDKCommand(b, engine, "build/bench/recorder.js")
			cmd.Env, cmd.Stderr = append(cmd.Env, newRecorderBench(b).SDKEnv()...), os.Stderr
			out, err := cmd.Output()
			require.NoError(b, err)
			var figures map[string]float64
			require.NoError(b, json.Unmarshal(out, &figures))
			b.ReportMetric(0, "ns/op")
			for unit, figure := range figures {
				b.ReportMetric(figure, unit)
			}
			require.Less(b, figures["µs/step"], 5.0, "a step costs its caller too much: %s", out)
			require.GreaterOrEqual(b, figures["x-direct"], 10.0, "the recorder is too slow: %s", out)
		})
	}
}
