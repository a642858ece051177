package integration

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// awaitProblem waits until status has a problem of this code, and returns it.
func awaitProblem(r *rig.Rig, code string) (found wire.Problem) {
	r.T.Helper()
	testenv.Eventually(r.T, func() error {
		require.False(r.T, r.Worker.Exited(), r.Worker.Output())
		ctx, cancel := context.WithTimeout(r.Ctx(), 5*time.Second)
		defer cancel()
		status, err := client.Ask(ctx, r.Client, wire.GetStatus, wire.Empty{})
		for _, found = range status.Problems {
			if found.Code == code {
				return nil
			}
		}
		return fmt.Errorf("the problems are %+v (%w)", status.Problems, err)
	})
	return found
}

// damagePageHeaders changes the id in the header of every page but the two meta pages.
func damagePageHeaders(t *testing.T, path string) (damaged []byte) {
	damaged = fileBytes(t, path)
	for at := 2 * os.Getpagesize(); at < len(damaged); at += os.Getpagesize() {
		if damaged[at] == byte(at/os.Getpagesize()) && damaged[at+8] == 0x02 {
			damaged[at+4] = 1
		}
	}
	require.NoError(t, os.WriteFile(path, damaged, 0o600))
	return damaged
}

func TestDamageStopsOnlyTheFeedOfItsStore(t *testing.T) {
	t.Parallel()
	works := map[string]func(*rig.Rig){
		"log.db":      func(r *rig.Rig) { r.Commit(rig.DoneRun("later")) },
		"triggers.db": func(r *rig.Rig) { r.AddTrigger("later", "order.sent") },
		"dict.db":     func(r *rig.Rig) { rig.DictRig{Rig: r}.Apply("countries", rig.DictPut("RU", `{"name":"Later"}`)) },
		"outbox.db":   func(*rig.Rig) {},
	}
	asks := map[string][2]string{
		"log.db":      {"listExecutions", `{}`},
		"triggers.db": {"activeTriggers", `{}`},
		"dict.db":     {"listDictionaries", `{}`},
		"outbox.db":   {"updateTrigger", `{"id":"kept","name":"over HTTP"}`},
	}
	for file, ask := range asks {
		t.Run(file, func(t *testing.T) {
			t.Parallel()
			r := rig.Start(t)
			r.Commit(rig.DoneRun("first"))
			space := fillFeeds(r)
			r.Stop()
			projected := r.ValkeyContents("dict:*")
			damaged := damagePageHeaders(t, filepath.Join(r.Data, file))

			r.Launch()
			problem := awaitProblem(r, "store_failed")
			require.Contains(t, problem.Cause, file+" is damaged")
			require.Contains(t, problem.Remedy, "check --repair")
			reply := r.PostAPI(ask[0], ask[1])
			require.GreaterOrEqual(t, reply.Status, http.StatusInternalServerError)
			require.Contains(t, reply.Body, file+" is damaged")
			for _, page := range []string{"/metrics", "/"} {
				status, body := r.Get(page)
				require.Equal(t, http.StatusOK, status, "%s: %s", page, body)
			}
			require.Equal(t, projected, r.ValkeyContents("dict:*"))
			for other, work := range works {
				if other != file {
					work(r)
				}
			}
			if file != "outbox.db" {
				cliFails(r, file+" is damaged", "backup", t.TempDir())
			}
			r.Stop()
			require.True(t, bytes.Equal(damaged, fileBytes(t, r.Data, file)))

			cliFails(r, file+" did not pass", "check", "--data", r.Data)
			require.Contains(t, r.MustCLI("check", "--repair", "--data", r.Data), "repaired")
			r.Start()
			works[file](r)
			require.Equal(t, 2, r.StoredRunCount())
			require.Len(t, r.StoredTriggers().Items, 2)
			space.RequireClean("craft", 30)
		})
	}
}
