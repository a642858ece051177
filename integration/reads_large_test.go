package integration

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
)

func TestReadsHugeRunInBoundedPages(t *testing.T) {
	t.Parallel()
	const nodes = 100_000
	r := rig.Start(t)
	entries := []rig.Entry{readsRun("a", "failed")}
	for seq := 1; seq <= nodes; seq++ {
		entries = append(entries, readsNode("a", seq, "done"))
	}
	entries[77_777] = readsNode("a", 77_777, "failed")
	r.Commit(entries...)

	seen, pages := 0, 0
	require.NoError(t, r.AnalysisSource().EachPage(t.Context(), "a", func(page wire.Tree) error {
		require.Equal(t, []int{nodes, seen, 77_777}, []int{page.TotalRows, page.Offset, page.Failure.Seq})
		for _, row := range page.Rows {
			if seen++; row.Seq != seen || row.GapBefore != 0 {
				t.Fatalf("row %d is %+v", seen, row)
			}
		}
		pages++
		return nil
	}))
	assert.Equal(t, nodes, seen)
	assert.Greater(t, pages, 1)
	assert.Len(t, r.TreeOf("a").Rows, 1000)
	assert.NotEmpty(t, rig.Ask(r, wire.ExecutionTree, wire.TreeRequest{ID: "a", Limit: nodes}).NextCursor)

	page := rig.Ask(r, wire.ExecutionTree, wire.TreeRequest{ID: "a", Limit: 100, At: &wire.RowRef{ExecutionID: "a", Seq: 77_777}})
	assert.Equal(t, 77_700, page.Offset)
	assert.Equal(t, wire.Failed, page.Rows[76].State)
}

func TestReadsLargeFieldsAndExports(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	result, message := `"`+strings.Repeat("x", 5<<20-2)+`"`, strings.Repeat("ж", 5000)
	big := readsNode("b", 1, "failed", `"startedAt":2000,"endedAt":8000,"result":`+result, `"error":"`+message+`"`)
	r.Commit(
		readsRun("a", "failed", `"workflow":"bill","startedAt":1000,"endedAt":9000,"labels":{"order":42},"params":"`+message+`"`),
		readsNode("a", 1, "failed", `"startedAt":1000,"endedAt":9000,"childExecutionId":"b"`),
		readsRun("b", "failed", `"workflow":"charge","startedAt":1500,"endedAt":8500`), big,
	)
	tree := r.TreeOf("a")
	assert.Equal(t, map[string]int{"params": 10_002}, tree.Execution.Omitted)
	assert.Equal(t, map[string]int{"result": 5 << 20, "error": 10_002}, tree.Rows[1].Omitted)
	assert.Nil(t, tree.Rows[1].Result)
	assert.Regexp(t, "^ж+…ж+$", tree.Failure.Error)
	assert.NotContains(t, r.RawReply("listExecutions", ""), "params")

	source := r.AnalysisSource()
	stored, err := source.WholeEntry(r.Ctx(), big.Key)
	require.NoError(t, err)
	assert.True(t, big.Value == string(stored))

	var out bytes.Buffer
	require.NoError(t, source.ExportJSON(r.Ctx(), &out, "a"))
	var exported wire.Tree
	require.NoError(t, json.Unmarshal(out.Bytes(), &exported))
	assert.Equal(t, "a1 -b1", sketchRows(exported.Rows))
	assert.Equal(t, "a b", runIDs(exported.Executions))
	assert.True(t, result == string(exported.Rows[1].Result) && message == exported.Rows[1].Error)
	assert.Len(t, exported.Execution.Params, 10_002)
	assert.Empty(t, exported.Rows[1].Omitted)

	out.Reset()
	require.NoError(t, source.ExportOTLP(r.Ctx(), &out, "a", time.Now()))
	spans := decodeOTLPSpans(t, out.Bytes())
	require.Len(t, spans, 4)
	var parent []byte
	for i, name := range []string{"bill", "a1", "charge", "b1"} {
		assert.Equal(t, name, spans[i].Name)
		assert.Equal(t, spans[0].TraceId, spans[i].TraceId)
		assert.Equal(t, []int{16, 8}, []int{len(spans[i].TraceId), len(spans[i].SpanId)})
		assert.Equal(t, parent, spans[i].ParentSpanId)
		assert.Equal(t, tracepb.Status_STATUS_CODE_ERROR, spans[i].Status.Code)
		parent = spans[i].SpanId
	}
	assert.Equal(t, []uint64{2e9, 8e9}, []uint64{spans[3].StartTimeUnixNano, spans[3].EndTimeUnixNano})
	assert.Equal(t, message, spans[3].Status.Message)
	assert.True(t, result == otlpText(spans[3], "dag.result"))
	assert.Equal(t, "42", otlpText(spans[0], "dag.label.order"))

	out.Reset()
	assert.True(t, wire.HasCode(source.ExportJSON(r.Ctx(), &out, "nobody"), wire.NotFound))
	assert.Zero(t, out.Len())
}

func TestReadsDiffSeesIntoOmittedFields(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	padding := strings.Repeat("x", 5000)
	for _, id := range []string{"a", "b"} {
		r.Commit(rig.NodeEntry(id, 1, `{"node":"n","input":"`+padding+`","result":"`+padding+id+`"}`))
	}
	diff, err := r.AnalysisSource().Compare(r.Ctx(), r.TreeOf("a"), r.TreeOf("b"), time.Now())
	require.NoError(t, err)
	assert.Equal(t, []string{"result"}, diff.Nodes[0].Fields)
}

func TestReadsExportOfADeeplyNestedResult(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	nested := strings.Repeat("[", 20_000) + strings.Repeat("]", 20_000)
	r.Commit(readsNode("a", 1, "done", `"result":`+nested))
	var out strings.Builder
	require.NoError(t, r.AnalysisSource().ExportJSON(r.Ctx(), &out, "a"))
	assert.True(t, strings.Contains(out.String(), `"result":`+nested))
}

// decodeOTLPSpans reads OTLP/JSON with the official types. OTLP departs from protobuf's JSON only in
// spelling ids as hex.
func decodeOTLPSpans(t *testing.T, document []byte) []*tracepb.Span {
	id := regexp.MustCompile(`Id":"[0-9a-f]+"`)
	document = id.ReplaceAllFunc(document, func(match []byte) []byte {
		raw, err := hex.DecodeString(string(match[len(`Id":"`) : len(match)-1]))
		require.NoError(t, err)
		return []byte(`Id":"` + base64.StdEncoding.EncodeToString(raw) + `"`)
	})
	var traces tracepb.TracesData
	require.NoError(t, protojson.Unmarshal(document, &traces))
	return traces.ResourceSpans[0].ScopeSpans[0].Spans
}

func otlpText(span *tracepb.Span, key string) string {
	for _, attribute := range span.Attributes {
		if attribute.Key == key {
			return attribute.Value.GetStringValue()
		}
	}
	return ""
}
