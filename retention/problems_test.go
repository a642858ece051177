package retention

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func TestAPassThatFailsIsAProblemUntilOneSucceeds(t *testing.T) {
	f := newFixture(t, Limits{MaxRuns: 1})
	working := f.log.DB
	runUntil := func(problems int) {
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer cancel()
		running.Go(func() { _ = f.keeper.Run(ctx) })
		testenv.Eventually(t, func() error {
			if found := f.keeper.Problems(); len(found) != problems {
				return fmt.Errorf("the problems are %+v", found)
			}
			return nil
		})
		for _, p := range f.keeper.Problems() {
			require.Contains(t, p.Cause, "input/output error")
		}
	}
	f.log.DB = store.Failed(runlog.Format, errors.New("input/output error"))
	runUntil(1)
	f.log.DB = working
	runUntil(0)
}
