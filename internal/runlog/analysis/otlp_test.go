package analysis_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog/analysis"
)

func TestOnlyAValidTraceparentIsJoined(t *testing.T) {
	traceID, spanID := strings.Repeat("a1", 16), strings.Repeat("b2", 8)
	ids := "-" + traceID + "-" + spanID
	for header, joins := range map[string]bool{
		"00" + ids + "-01":                  true,
		"00" + ids + "-00":                  true,
		"01" + ids + "-01-more":             true,
		"00" + ids + "-01-more":             false,
		"ff" + ids + "-01":                  false,
		"00" + ids:                          false,
		"00" + strings.ToUpper(ids) + "-01": false,
		"00-" + strings.Repeat("0", 32) + "-" + spanID + "-01":  false,
		"00-" + traceID + "-" + strings.Repeat("0", 16) + "-01": false,
	} {
		tree := treeOf(node(0, "step", 0, 1))
		tree.Execution.Traceparent = header
		var spans []analysis.TraceSpan
		require.NoError(t, paged(tree).Trace(t.Context(), "a", analysis.Tracing{
			Now: now, JoinCaller: true, Begin: func(wire.Run) error { return nil },
			Span: func(span analysis.TraceSpan) error {
				spans = append(spans, span)
				return nil
			},
		}))
		assert.Equal(t, joins, spans[0].ParentSpanID == spanID, header)
		assert.Equal(t, joins, spans[1].TraceID == traceID, header)
	}
}
