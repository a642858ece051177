package integration

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func TestTriggersFromTheCommandLine(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	require.Equal(t, "applied: a is at revision 1: order.> runs wf.js\n",
		r.MustCLI("triggers", "create", "--id", "a", "--name", "A\x1b[2J\u202e", "--topic", "order.>", "--script", "wf.js", "--params", `{"n":9007199254740993}`))
	r.AddTrigger("b", "order.paid")
	require.Equal(t, "applied: a is at revision 2: order.> runs wf.js (off)\n", r.MustCLI("triggers", "disable", "a", "--actor", "ops", "--reason", "billing is down"))
	require.Contains(t, r.MustCLI("triggers", "disable", "a"), "unchanged: a ")

	require.Regexp(t, `would fire 1 trigger, and matches 1 switched off.\n.*\nb +on .*\na +off `, r.MustCLI("triggers", "match", "order.paid"))
	require.Regexp(t, `a +2 +update +ops +enabled: true → false  # billing is down\n.* a +1 +create `, r.MustCLI("triggers", "history", "a"))
	require.Contains(t, r.MustCLI("triggers", "list"), `A\x1b[2J\u202e`)
	require.Equal(t, "a\n", r.MustCLI("triggers", "list", "-q", "--disabled", "--script", "wf.js", "--filter", `{"id":{"in":["a","b"]}}`))
	require.Contains(t, r.MustCLI("triggers", "list", "--json"), "9007199254740993")

	exported := r.MustCLI("triggers", "export")
	require.Contains(t, exported, `name: "A\e[2J\u202e"`)
	for _, text := range []string{exported, r.MustCLI("triggers", "export", "--json")} {
		require.Equal(t, "0 created, 0 updated, 0 deleted, 2 unchanged.\n", r.MustCLI("triggers", "apply", "--prune", "-f", r.TriggerFile(text)))
	}

	conflict := r.CLI("triggers", "update", "a", "--name", "B", "--if-revision", "1", "--json")
	require.Equal(t, rig.CLIResult{Stdout: conflict.Stdout, Stderr: "rp-dag: refused: trigger \"a\" is at revision 2, not 1\n", Code: 1}, conflict)
	require.Equal(t, `["refused","conflict"]`, gjson.Get(conflict.Stdout, "[status,error.code]").Raw)
	partly := r.CLI("triggers", "enable", "typo", "a")
	require.Equal(t, 3, partly.Code)
	require.Contains(t, partly.Stdout, "applied: a is at revision 3")
	require.Equal(t, 2, r.CLI("triggers", "update", "a", "--params", "{").Code)
	require.Equal(t, "applied: a is deleted\nunchanged: c does not exist\n", r.MustCLI("triggers", "delete", "a", "c"))
}

func TestAnEditWithoutAWorkerIsQueued(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.UseNATS(testenv.StartNATS(t).URL)
	r.Start()
	r.AddTrigger("a", "t")
	r.Stop()

	// On a starved machine the stream's own confirmation may be late too.
	testenv.Eventually(t, func() error {
		if result := r.CLI("triggers", "disable", "a", "--timeout", "1s"); result.Code != 5 || !strings.Contains(result.Stderr, "queued") {
			return fmt.Errorf("%+v", result)
		}
		return nil
	})
	require.Equal(t, 2, r.CLI("triggers", "update", "a", "--topic", ">").Code, "a faulty edit is refused, not queued")
	r.Start()
	list := r.StoredTriggers()
	require.False(t, list.Items[0].Enabled)
	require.EqualValues(t, 2, list.Revision)
}

func TestApplyingATriggerFile(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	r.AddTrigger("a", "order.>")
	r.AddTrigger("old", "t")
	const text = `triggers:
  - id: a
    name: Trigger a
    topic: order.paid.>
    script: wf.js
    enabled: false
  - name: Without an id
    topic: user.created
    script: welcome.js
    params: {code: 007}
`
	broken := r.CLI("triggers", "apply", "--prune", "-f", r.TriggerFile(text+"  - {id: c, name: C, topic: 'a b'}\n"))
	require.Equal(t, 2, broken.Code)
	require.Regexp(t, `line 11: topic "a b".*\n.*line 11: field "script".*\n.*2 faults; nothing was changed`, broken.Stderr)

	file := r.TriggerFile(text)
	require.Equal(t, `-  old            planned  t runs wf.js
~  a              planned  topic: order.> → order.paid.>
                           enabled: true → false
+  Without an id  planned  user.created runs welcome.js
Dry run: 1 to create, 1 to update, 1 to delete, 0 unchanged.
`, r.MustCLI("triggers", "apply", "--prune", "--dry-run", "-f", file))
	require.EqualValues(t, 2, r.StoredTriggers().Revision)

	require.Contains(t, r.MustCLI("triggers", "apply", "-f", file), "1 created, 1 updated, 0 deleted, 0 unchanged.\nNot in the file, and kept without --prune: old\n")
	pruned := r.MustCLI("triggers", "apply", "--prune", "-f", file, "--json", "--reason", "release")
	require.Equal(t, `["delete","old","applied",1,2]`, gjson.Get(pruned, "[steps.0.action,steps.0.id,steps.0.status,steps.#,unchanged]").Raw)
	require.Equal(t, "release", rig.Ask(r, wire.TriggerHistory, wire.HistoryRequest{}).Items[0].Reason)
	require.Equal(t, "0 created, 0 updated, 0 deleted, 2 unchanged.\n", r.MustCLI("triggers", "apply", "--prune", "-f", file))
	list := r.StoredTriggers()
	require.EqualValues(t, 5, list.Revision)
	require.Equal(t, `{"code":"007"}`, string(list.Items[1].Params))
}

func TestTriggersBeyondOnePage(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	const few, n = 60, wire.MaxLimit + 50
	// The first file takes most of the room, so the second fits only once the first is gone.
	for _, file := range []struct{ triggers, nameBytes int }{{few, 12_000}, {n, 1}} {
		var text strings.Builder
		for i := range file.triggers {
			fmt.Fprintf(&text, "- {id: t%d-%d, name: %s, topic: t, script: s}\n", file.triggers, i, strings.Repeat("n", file.nameBytes))
		}
		require.Contains(t, r.MustCLI("triggers", "apply", "--prune", "-f", r.TriggerFile(text.String())), fmt.Sprint("\n", file.triggers, " created"))
	}
	require.Len(t, strings.Fields(r.MustCLI("triggers", "list", "-q")), n)
	require.Equal(t, few+n, strings.Count(r.MustCLI("triggers", "history", "--limit", "0"), " create "))
}

func TestApplyStopsOnceAnEditIsOnlyQueued(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.UseNATS(testenv.StartNATS(t).URL)
	r.Env = []string{"RPDAG_FAILPOINT=DAG_TRIGGERS/after-fetch@1"}
	r.Start()
	file := r.TriggerFile("- {name: A, topic: t, script: s}\n- {name: B, topic: t, script: s}")
	var cut rig.CLIResult
	// On a starved machine the comparison may time out, before anything is sent.
	testenv.Eventually(t, func() error {
		if cut = r.CLI("triggers", "apply", "-f", file, "--json", "--timeout", "5s"); cut.Stdout == "" {
			return errors.New(cut.Stderr)
		}
		return nil
	})
	require.Equal(t, 5, cut.Code, cut.Stderr)
	require.Equal(t, `["queued","skipped"]`, gjson.Get(cut.Stdout, "steps.#.status").Raw)
	require.Equal(t, -1, r.Worker.Wait(t))

	r.Env = nil
	r.Start()
	r.AwaitDrained()
	require.Contains(t, r.MustCLI("triggers", "apply", "-f", file), "1 created, 0 updated, 0 deleted, 1 unchanged.")
}
