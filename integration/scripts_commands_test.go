package integration

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/assert"
	"github.com/tidwall/gjson"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// A script is one running file of testdata/scripts.
type script struct {
	*testscript.TestScript
	rig *rig.Rig
}

func scriptCommands() map[string]func(*testscript.TestScript, bool, []string) {
	commands := map[string]func(*testscript.TestScript, bool, []string){}
	add := func(name string, leastArgs int, run func(script, []string)) {
		commands[name] = func(ts *testscript.TestScript, negated bool, args []string) {
			if negated || len(args) < leastArgs {
				ts.Fatalf("%s takes no !, and at least %d arguments", name, leastArgs)
			}
			run(script{ts, ts.Value(rigKey{}).(*rig.Rig)}, args)
		}
	}
	add("rp-dag", 0, func(s script, args []string) { s.expectExit(0, s.run(args)) })
	add("exits", 2, script.exits)
	add("refuses", 3, script.refuses)
	add("until", 3, script.until)
	add("prints", 0, script.prints)
	add("ends-with", 1, script.endsWith)
	add("keep", 1, script.keep)
	add("json", 2, script.json)
	add("same-json", 1, script.sameJSON)
	add("quoted", 2, script.quoted)
	add("worker", 1, script.worker)
	add("outside-nats", 0, func(s script, _ []string) { s.rig.UseNATS(testenv.StartNATS(s.rig.T).URL) })
	add("commit", 1, func(s script, args []string) { s.rig.Commit(parseEntries(s.ReadFile(args[0]))...) })
	add("load-space", 0, func(s script, _ []string) { loadSpace(s.rig) })
	add("publish", 2, script.publish)
	add("query", 2, func(s script, args []string) { s.println(s.rig.RawReply(args[0], args[1])) })
	add("last-sequence", 1, script.lastSequence)
	add("valkey", 1, script.valkey)
	add("kill-valkey", 0, func(s script, _ []string) { s.rig.Valkey.Kill() })
	return commands
}

func (s script) println(text string) { _, _ = fmt.Fprintln(s.Stdout(), text) }

func (s script) number(text string) int {
	n, err := strconv.Atoi(text)
	s.Check(err)
	return n
}

// run runs the binary in the script's folder. The arguments may end in "<" and a file to read.
func (s script) run(args []string) rig.CLIResult {
	var input string
	if n := len(args); n >= 2 && args[n-2] == "<" {
		args, input = args[:n-2], s.ReadFile(args[n-1])
	}
	cmd := s.rig.Command(args...)
	cmd.Dir, cmd.Stdin = s.MkAbs("."), strings.NewReader(input)
	return s.rig.RunCLI(cmd)
}

// cliArgs returns what follows the word rp-dag.
func (s script) cliArgs(words []string) []string {
	if words[0] != "rp-dag" {
		s.Fatalf("expected rp-dag, not %q", words[0])
	}
	return words[1:]
}

func (s script) expectExit(code int, result rig.CLIResult) {
	_, _ = fmt.Fprint(s.Stdout(), result.Stdout)
	_, _ = fmt.Fprint(s.Stderr(), result.Stderr)
	if result.Code != code {
		s.Fatalf("the exit code is %d, not %d", result.Code, code)
	}
}

func (s script) exits(args []string) {
	s.expectExit(s.number(args[0]), s.run(s.cliArgs(args[1:])))
}

func (s script) refuses(args []string) {
	result := s.run(s.cliArgs(args[2:]))
	s.expectExit(s.number(args[0]), result)
	message := regexp.MustCompile(`^rp-dag: .*` + regexp.QuoteMeta(args[1]) + `.*\n$`)
	if result.Stdout != "" || !message.MatchString(result.Stderr) {
		s.Fatalf("expected no output, and one line of error that says %q", args[1])
	}
}

func (s script) until(args []string) {
	pattern, code, words := regexp.MustCompile("(?m)"+args[0]), 0, args[1:]
	if words[0] == "exits" {
		code, words = s.number(words[1]), words[2:]
	}
	var result rig.CLIResult
	testenv.Eventually(s.rig.T, func() error {
		result = s.run(s.cliArgs(words))
		if !pattern.MatchString(result.Stdout + result.Stderr) {
			return fmt.Errorf("no match for %s in %+v", pattern, result)
		}
		return nil
	})
	s.expectExit(code, result)
}

func (s script) prints(lines []string) {
	want := strings.Join(append(lines, ""), "\n")
	if got := s.ReadFile("stdout"); got != want {
		s.Fatalf("it printed %q, not %q", got, want)
	}
}

func (s script) endsWith(args []string) {
	if want := s.ReadFile(args[0]); !strings.HasSuffix(s.ReadFile("stdout"), want) {
		s.Fatalf("the output does not end with:\n%s", want)
	}
}

func (s script) keep(args []string) {
	matches := regexp.MustCompile("(?m)"+args[0]).FindAllStringSubmatch(s.ReadFile("stdout"), -1)
	if matches == nil {
		s.Fatalf("no match for %s", args[0])
	}
	for _, match := range matches {
		s.println(match[1])
	}
}

func (s script) json(args []string) {
	text := s.ReadFile("stdout")
	if !json.Valid([]byte(text)) {
		s.Fatalf("the output is not JSON")
	}
	if got := gjson.Get(gjson.Get(text, "@ugly").Raw, args[0]).Raw; got != args[1] {
		s.Fatalf("%s is %s, not %s", args[0], got, args[1])
	}
}

func (s script) sameJSON(args []string) {
	want := args[0]
	if !json.Valid([]byte(want)) {
		want = s.ReadFile(want)
	}
	if !assert.JSONEq(s.rig.T, want, s.ReadFile("stdout")) {
		s.Fatalf("the output is other JSON")
	}
}

func (s script) quoted(args []string) {
	text, err := strconv.Unquote(`"` + args[1] + `"`)
	s.Check(err)
	s.Setenv(args[0], text)
}

func (s script) worker(args []string) {
	switch action, rest := args[0], args[1:]; action {
	case "start":
		for len(rest) > 0 && strings.HasPrefix(rest[0], "RPDAG_") {
			s.rig.Env, rest = append(s.rig.Env, rest[0]), rest[1:]
		}
		s.rig.Start(rest...)
		s.rig.Env = nil
	case "stop":
		s.rig.Stop()
	case "drained":
		s.rig.AwaitDrained()
	case "dies":
		if code := s.rig.Worker.Wait(s.rig.T); code != -1 {
			s.Fatalf("the worker was not killed, but exited with %d", code)
		}
	default:
		s.Fatalf("worker takes start, stop, drained or dies")
	}
}

func (s script) publish(args []string) {
	body := args[1]
	if body == "<" {
		body = s.ReadFile(args[len(args)-1])
	}
	s.rig.Publish(args[0], body)
}

func (s script) lastSequence(args []string) {
	stream, err := s.rig.JS.Stream(s.rig.Ctx(), args[0])
	s.Check(err)
	s.println(strconv.FormatUint(stream.CachedInfo().State.LastSeq, 10))
}

func (s script) valkey(args []string) {
	kv := s.rig.KV
	reply, err := kv.Do(s.rig.Ctx(), kv.B().Arbitrary(args[0]).Args(args[1:]...).Build()).ToAny()
	if valkey.IsValkeyNil(err) {
		reply, err = "(nil)", nil
	}
	s.Check(err)
	s.println(fmt.Sprint(reply))
}
