package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/creack/pty"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// cliOnTerminal runs a command that has to succeed on a pseudo-terminal, and returns what that is sent.
func cliOnTerminal(r *rig.Rig, args ...string) string {
	r.T.Helper()
	cmd := r.Command(append(args, "--nats", r.NATSURL, "--timeout", testenv.Patience.String())...)
	terminal, err := pty.Start(cmd)
	require.NoError(r.T, err)
	defer func() { _ = terminal.Close() }()
	defer time.AfterFunc(testenv.Patience, func() { _ = cmd.Process.Kill() }).Stop()
	// Reading ends in an error when the command hangs up.
	shown, _ := io.ReadAll(terminal)
	require.NoError(r.T, cmd.Wait(), string(shown))
	return strings.ReplaceAll(string(shown), "\r\n", "\n")
}

var cliOwnEscapes = regexp.MustCompile(`\x1b\[(\d{1,2}m|\?7[lh])|\r\x1b\[K`)

func TestCLIShowsHostileTextAsText(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	const id, text = "$(id)'\x1b[2J", `"<script>=1+1\u001b[2J\u001b]0;x\u0007\r\t` + "\u009b\u202e\x7f" + `\u0000\nend"`
	r.Commit(
		rig.RunEntry(id, fmt.Sprintf(`{"workflow":%s,"status":"failed","error":%[1]s,"params":%[1]s,"labels":{%[1]s:%[1]s},"startedAt":1}`, text)),
		rig.NodeEntry(id, 1, fmt.Sprintf(`{"node":%s,"state":"failed","error":%[1]s,"input":%[1]s,"result":{%[1]s:"cut `+"\xd0"+`"}}`, text)),
		rig.NodeEntry(id, 2, fmt.Sprintf(`{"kind":"sub","state":%s,"childExecutionId":%[1]s}`, text)),
		rig.RunEntry("plain", `{"status":"done"}`), rig.NodeEntry("plain", 1, fmt.Sprintf(`{"node":%s,"result":{}}`, text)),
	)
	r.Announce("<script>=1+1\x1b[2J")
	for _, args := range [][]string{
		{"runs", "list"}, {"runs", "show", "-p", id}, {"runs", "show", "-f", id}, {"runs", "entry", id, "1"}, {"runs", "diff", "plain", id},
		{"runs", "export", id}, {"runs", "export", id, "--format", "otlp"}, {"stats"}, {"rejects"},
	} {
		for _, shown := range []string{cliOnTerminal(r, args...), r.MustCLI(append(args, "--json")...)} {
			require.Contains(t, shown, "<script>=1+1", args)
			require.True(t, utf8.ValidString(shown), args)
			require.NotRegexp(t, `[\x00-\x09\x0b-\x1f\x7f-\x9f\x{202e}]`, cliOwnEscapes.ReplaceAllString(shown, ""), args)
		}
	}
	require.Equal(t, gjson.Parse(text).Str, gjson.Get(r.MustCLI("runs", "export", id), "rows.0.node").Str, "escaping changes no value")
	require.Contains(t, r.MustCLI("runs", "show", id), `rp-dag runs entry 'dag:log:$(id)'\''`)
	require.Regexp(t, `^plain\t[^\n]*\n:\d+\n$`, r.MustCLI("__complete", "runs", "show", ""))
}

func TestCLIColoursOnlyATerminal(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	r.Commit(parseEntries(string(rig.Surely(os.ReadFile(shopEntries))))...)
	r.Commit(rig.RunEntry("注文", `{"status":"done"}`))
	plain, coloured := r.MustCLI("runs", "list"), cliOnTerminal(r, "runs", "list")
	require.Contains(t, plain, "\ngood  ✓ done")
	require.Contains(t, plain, "\n注文  ✓ done", "each of these takes two cells")
	require.Contains(t, coloured, "\x1b[31m✗ failed\x1b[0m")
	require.Equal(t, plain, cliOwnEscapes.ReplaceAllString(coloured, ""))
	r.Env = append(r.Env, "NO_COLOR=1")
	require.Equal(t, plain, cliOnTerminal(r, "runs", "list"))
}

func TestCLIGivesAPipeAnEntrysExactBytes(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	value := "KVJ0{ \"id\":9007199254740993,\t\"v\":\"a\\u0000b \xd0\", \"pad\":\"" + strings.Repeat("x", 1<<20) + "\" }"
	r.Commit(rig.NodeEntry("a:b", 7, value), rig.RunEntry("a:b", `KVJ0{"id":9007199254740993}`))
	require.True(t, r.MustCLI("runs", "entry", "dag:log:a:b:n:000007") == value)
	require.True(t, r.MustCLI("runs", "entry", "a:b", "7") == value)
	require.True(t, json.Valid([]byte(r.MustCLI("runs", "entry", "a:b", "7", "--json"))))
	require.Equal(t, "{\n  \"id\": 9007199254740993\n}\n", cliOnTerminal(r, "runs", "entry", "a:b"))
}

func TestCLIFollowsARunThroughARestartOfTheWorker(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.UseNATS(testenv.StartNATS(t).URL)
	r.Start()
	recorder := r.StartRecorder(client.RecorderConfig{})
	run := recorder.Start("wf.js", client.RunOptions{})
	for range 1500 {
		run.Open("early", nil).Close(nil, nil)
	}
	sub, child := run.Delegate("sub", "child.js", client.RunOptions{})
	slow := child.Open("slow", nil)
	r.AwaitRecorded(recorder)
	follow := func(flags ...string) *testenv.Process {
		// A query that the stopping worker leaves unanswered has to time out well before the test does.
		timeout := (testenv.Patience / 4).String()
		return testenv.Start(t, r.Command(append(flags, "runs", "show", "-f", run.ID(), "--nats", r.NATSURL, "--timeout", timeout)...))
	}
	people, scripts, impatient := follow("--json=false"), follow("--json"), follow()
	people.AwaitOutput(t, `│  1 slow +● running`)
	scripts.AwaitOutput(t, `"slow"`)
	impatient.AwaitOutput(t, `slow`)
	impatient.Signal(syscall.SIGINT)
	require.Equal(t, 130, impatient.Wait(t))

	r.Stop()
	people.AwaitOutput(t, "waiting for the worker")
	r.Start()
	child.Open("later", nil).Close(nil, nil)
	people.AwaitOutput(t, `│  2 later +✓ done`)
	slow.Close(nil, io.ErrUnexpectedEOF)
	child.Close(io.ErrUnexpectedEOF)
	sub.Close(nil, io.ErrUnexpectedEOF)
	run.Close(io.ErrUnexpectedEOF)
	require.Zero(t, people.Wait(t))
	require.Equal(t, 1500, strings.Count(people.Output(), " early "))
	require.Contains(t, people.Output(), "Failed at node 1 slow of "+child.ID())

	require.Zero(t, scripts.Wait(t))
	var changes []string
	for line := range strings.Lines(scripts.Output()) {
		if change := gjson.Get(line, "[row.node,row.state,execution.status]").Raw; line[0] == '{' && !strings.Contains(change, "early") && !strings.Contains(change, "later") {
			changes = append(changes, change)
		}
	}
	require.Equal(t, []string{`["sub","running"]`, `["slow","running"]`, `["slow","failed"]`, `["sub","failed"]`, `["failed"]`}, changes)
}

func TestCLIStopsWaitingForInputAtTheFirstInterrupt(t *testing.T) {
	t.Parallel()
	r := startSpaceRig(t)
	for _, line := range []string{"triggers apply -f -", "dict define -f -", "dict import countries - --prune"} {
		cmd := r.Command(append(strings.Fields(line), "--nats", r.NATSURL, "--timeout", testenv.Patience.String())...)
		stdin, err := cmd.StdinPipe()
		require.NoError(t, err)
		process := testenv.Start(t, cmd)
		// This is more than a pipe holds, so the command is reading once it is written.
		written := make(chan error, 1)
		go func() {
			_, err := io.WriteString(stdin, strings.Repeat("\n", 200<<10))
			written <- err
		}()
		require.NoError(t, testenv.Receive(t, written))
		process.Signal(syscall.SIGINT)
		require.Equal(t, 130, process.Wait(t), process.Output())
	}
}

func TestCLIAsksBeforeItDropsRecords(t *testing.T) {
	t.Parallel()
	r := startSpaceRig(t)
	for _, step := range []struct {
		answer string
		code   int
	}{{"\n", 2}, {"Yes\n", 0}} {
		terminal, keyboard, err := pty.Open()
		require.NoError(t, err)
		t.Cleanup(func() { _, _ = terminal.Close(), keyboard.Close() })
		cmd := r.Command("dict", "drop", "countries", "--nats", r.NATSURL, "--timeout", testenv.Patience.String())
		cmd.Stdin = keyboard
		process := testenv.Start(t, cmd)
		process.AwaitOutput(t, `Drop space/countries with its 9 records\?`)
		_, err = terminal.WriteString(step.answer)
		require.NoError(t, err)
		require.Equal(t, step.code, process.Wait(t), process.Output())
	}
	require.Empty(t, spaceValue(r, "countries:en:RU"))
}
