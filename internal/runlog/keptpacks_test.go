package runlog

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestWholePacksAreForgottenByCountAndKeptOnesByAge(t *testing.T) {
	l := newTestLog(t)
	l.write(func(w *Writer) {
		w.RememberKeptPack("kept")
		w.RememberPacks([]StoredPack{{"first", 3}})
	})
	later := make([]StoredPack, rememberedPacks)
	for i := range later {
		later[i] = StoredPack{fmt.Sprint(i), 2}
	}
	l.now = l.now.Add(48 * time.Hour)
	l.write(func(w *Writer) {
		w.RememberPacks(later)
		w.RememberKeptPack("second")
		asked := []StoredPack{{Key: "first"}, {Key: "0"}, {Key: "kept"}}
		w.RecallPacks(asked)
		require.Equal(t, []StoredPack{{"first", 0}, {"0", 2}, {"kept", 0}}, asked)
		require.True(t, w.IsKeptPack("kept"))
		require.False(t, w.IsKeptPack("0"))
	})
	l.now = l.now.Add(keptPackDays * 24 * time.Hour)
	l.write(func(w *Writer) { w.RememberKeptPack("third") })
	l.view(func(s *Snapshot) {
		require.False(t, s.IsKeptPack("kept"))
		require.Equal(t, 2, s.bucket(storedPacksBucket).Len())
	})
}
