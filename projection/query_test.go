package projection

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
)

func TestOnlyTheFirstPageOfASearchReadsEveryRecord(t *testing.T) {
	t.Parallel()
	h := withTable(t)
	const match, other = `{"name":"Red"}`, `{"name":"Blue"}`
	h.change("d", put("a", match), put("b", other), put("c", match), put("d", match), put("e", match))
	search := func(after string) (key string, counted int) {
		req := wire.ListRecordsRequest{Paging: wire.Paging{Limit: new(1)}, Bundle: "b", Dictionary: "d", Search: "red", After: after}
		page, err := h.Records(ctx, req)
		require.NoError(t, err)
		require.Len(t, page.Items, 1)
		return page.Items[0].Key, page.TotalCount
	}
	key, counted := search("")
	require.Equal(t, "a", key)
	require.Equal(t, 4, counted)
	key, counted = search("a")
	require.Equal(t, "c", key)
	require.Equal(t, 1, counted)
}
