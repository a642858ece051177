package cli

import (
	"github.com/dustin/go-humanize"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/internal/present"
)

// addSourceRows adds to 'dict status' how each dictionary stands to PostgreSQL.
func addSourceRows(t *term.Table, sources []wire.SourceStatus) {
	if len(sources) == 0 {
		return
	}
	t.Row()
	t.Header("FROM POSTGRESQL", "STATE", "LAG", "WAL HELD", "")
	for _, s := range sources {
		state, held := term.Green.Of(present.SourceState(s)), "-"
		if !s.Healthy() {
			state.Style = term.Red
		}
		if s.Slot != "" {
			held = humanize.IBytes(uint64(s.WALBytes))
		}
		t.Row(s.DictionaryID, state, spanText(s.LagMs), held, s.Error)
	}
	for _, s := range sources {
		if s.WithheldDeletes > 0 {
			t.Row(s.String() + " keeps " + countOf(s.WithheldDeletes, "record") + " that its source lacks; see --allow-delete.")
		}
		if s.RefusedCount > 0 {
			t.Row(s.String() + " refuses " + countOf(s.RefusedCount, "row") + ":")
		}
		for _, row := range s.Refused {
			t.Row("  " + row.Key + ": " + row.Reason)
		}
	}
}
