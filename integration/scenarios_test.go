package integration

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// TestScenariosHoldForEveryClient plays testdata/scenarios with the Go client and the TypeScript SDK. Each has only the
// permissions that the manual gives its user.
func TestScenariosHoldForEveryClient(t *testing.T) {
	t.Parallel()
	for _, name := range append([]string{"go"}, rig.Engines...) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if name != "go" {
				rig.SDKCommand(t, name)
			}
			stage := newScenarioStage(t)
			if name == "go" {
				stage.player = startGoPlayer(t, stage.urls)
			} else {
				stage.player = startSDKPlayer(t, name, stage.urls)
			}
			files := rig.Surely(filepath.Glob("testdata/scenarios/*.txt"))
			require.NotEmpty(t, files)
			for _, file := range files {
				stage.play(file, string(fileBytes(t, file)))
			}
			for denial := range strings.Lines(stage.denied.String()) {
				require.Contains(t, denial, `"forbidden.topic"`)
			}
			require.Empty(t, rig.Surely(stage.KV.Do(stage.Ctx(), stage.KV.B().Arbitrary("ACL", "LOG").Build()).ToAny()))
		})
	}
}

type scenarioPlayer func(scenarioStep) scenarioAnswer

type scenarioURLs struct{ runtimeNATS, runtimeValkey, operatorNATS, readerValkey string }

// A scenarioStage is a worker of two partitions, and a shop that publishes events. The runtime's links can be cut.
type scenarioStage struct {
	*rig.Rig
	denied *violationLog
	shop   *nats.Conn
	links  map[string]*testenv.Link
	urls   scenarioURLs
	player scenarioPlayer
}

func newScenarioStage(t *testing.T) *scenarioStage {
	users := strings.NewReplacer(
		"users = [", "users = [{user: shop, password: shop}\n",
		`"dag.query.activeTriggers",`, `"dag.query.activeTriggers", "order.>",`,
	).Replace(string(fileBytes(t, exampleUsers)))
	file := filepath.Join(t.TempDir(), "users.conf")
	require.NoError(t, os.WriteFile(file, []byte(users), 0o600))
	r, denied := newLeastRig(t, file)
	r.Flags = append(r.Flags, "--firing-pause", "5ms")
	second := r.Rival()
	r.Launch(rig.PartitionFlags(0, 2)...)
	second.Launch(rig.PartitionFlags(1, 2)...)
	r.AwaitReadyz()
	second.AwaitReadyz()

	broker := strings.TrimPrefix(r.NATSURL, "nats://")
	links := map[string]*testenv.Link{"nats": testenv.StartLink(t, broker), "valkey": testenv.StartLink(t, r.Valkey.Addr)}
	return &scenarioStage{
		Rig: r, denied: denied, links: links, shop: testenv.Connect(t, r.NATSURL, nats.UserInfo("shop", "shop")),
		urls: scenarioURLs{
			runtimeNATS: "nats://runtime:runtime@" + links["nats"].Addr, operatorNATS: "nats://operator:operator@" + broker,
			runtimeValkey: "valkey://runtime:runtime-password@" + links["valkey"].Addr, readerValkey: valkeyUserURL(r, "reader"),
		},
	}
}

// play takes a step from each line that is neither blank nor a comment. An indented line continues the one before.
func (s *scenarioStage) play(file, text string) {
	number := 0
	for line := range strings.Lines(strings.ReplaceAll(text, "\n ", "\r ")) {
		where := fmt.Sprintf("%s:%d", file, number+1)
		number += 1 + strings.Count(line, "\r")
		if strings.TrimSpace(line) == "" || strings.HasPrefix(line, "#") {
			continue
		}
		var step scenarioStep
		decoder := json.NewDecoder(strings.NewReader(line))
		decoder.DisallowUnknownFields()
		require.NoError(s.T, decoder.Decode(&step), where)
		if step.Times > 0 {
			step.Value = []byte(`"` + strings.Repeat(strings.Trim(string(step.Value), `"`), step.Times) + `"`)
		}
		check := func() error {
			if err := step.judge(s.do(step)); err != nil {
				return fmt.Errorf("%s: %w", where, err)
			}
			return nil
		}
		if step.Await != nil {
			testenv.Eventually(s.T, check)
		} else {
			require.NoError(s.T, check())
		}
	}
}

// do carries out the steps that are the world's, and leaves the others to the client.
func (s *scenarioStage) do(step scenarioStep) scenarioAnswer {
	switch step.Do {
	case "publish":
		require.NoError(s.T, s.shop.PublishMsg(&nats.Msg{Subject: step.Name, Data: step.Value, Header: step.Headers}))
		return answerOf(nil, s.shop.FlushTimeout(testenv.Patience))
	case "cut":
		s.links[step.Name].Cut()
	case "mend":
		s.links[step.Name].Mend()
	case "stopWorker":
		s.Stop()
	case "startWorker":
		s.Launch(rig.PartitionFlags(0, 2)...)
		s.AwaitReadyz()
	case "keysInValkey":
		return answerOf(s.KV.Do(s.Ctx(), s.KV.B().Keys().Pattern(wire.LogKeyPrefix+"*").Build()).AsStrSlice())
	case "storedParams":
		var run struct{ Params json.RawMessage }
		chunk, err := client.Ask(s.Ctx(), s.Client, wire.GetEntry, wire.EntryRequest{Key: wire.RunKey(step.ID).String()})
		_ = json.Unmarshal(chunk.Data, &run)
		return answerOf(run.Params, err)
	case "awaitSignOfLife":
		acks := rig.Surely(s.shop.SubscribeSync("$JS.ACK." + wire.StreamFirings + ".>"))
		for word := ""; word != "+WPI"; {
			word = string(rig.Surely(acks.NextMsg(testenv.Patience)).Data)
		}
		return answerOf(nil, acks.Unsubscribe())
	case "awaitRevision":
		testenv.Eventually(s.T, func() error {
			list := rig.Ask(s.Rig, wire.ListRuntimes, wire.Paging{})
			if len(list.Items) != 1 || list.Items[0].Revision != list.Revision {
				return fmt.Errorf("the runtime does not hold the worker's set: %+v", list)
			}
			return nil
		})
	default:
		return s.player(step)
	}
	return answerOf(nil, nil)
}

func (step scenarioStep) judge(answer scenarioAnswer) error {
	want, got := step.Want, answer.Result
	switch {
	case step.WantError != nil:
		want, got = step.WantError, rig.Surely(json.Marshal(answer.Error))
	case answer.Error != nil:
		return answer.Error
	case step.Await != nil:
		want = step.Await
	}
	if want != nil && !fitsPattern(want, got) {
		return fmt.Errorf("want %s\n got %s", want, wire.Clip(string(got), 4000))
	}
	return nil
}

// fitsPattern lets an object have more fields than the pattern, in which null also stands for an absent one, "~text"
// for any string that holds the text, and "*" for any value. Numbers compare digit by digit.
func fitsPattern(pattern, got json.RawMessage) bool {
	var wantText, gotText string
	var wantItems, gotItems []json.RawMessage
	var wantFields, gotFields map[string]json.RawMessage
	both := func(want, have any) bool {
		return json.Unmarshal(pattern, want) == nil && json.Unmarshal(got, have) == nil
	}
	switch isNull := got == nil || string(got) == "null"; {
	case string(pattern) == "null" || isNull:
		return string(pattern) == "null" && isNull
	case string(pattern) == `"*"`:
		return true
	case both(&wantText, &gotText):
		part, isPart := strings.CutPrefix(wantText, "~")
		return wantText == gotText || isPart && strings.Contains(gotText, part)
	case both(&wantItems, &gotItems):
		fits := len(wantItems) == len(gotItems)
		for i := 0; fits && i < len(wantItems); i++ {
			fits = fitsPattern(wantItems[i], gotItems[i])
		}
		return fits
	case both(&wantFields, &gotFields):
		for name, want := range wantFields {
			if !fitsPattern(want, gotFields[name]) {
				return false
			}
		}
		return true
	}
	return bytes.Equal(pattern, got)
}

// startSDKPlayer runs the SDK's driver, which must end by itself and say nothing on standard error.
func startSDKPlayer(t *testing.T, engine string, urls scenarioURLs) scenarioPlayer {
	cmd := rig.SDKCommand(t, engine, "build/test/driver.js")
	cmd.Env = append(cmd.Env, "RUNTIME_NATS="+urls.runtimeNATS, "RUNTIME_VALKEY="+urls.runtimeValkey,
		"OPERATOR_NATS="+urls.operatorNATS, "READER_VALKEY="+urls.readerValkey)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	steps, answers := rig.Surely(cmd.StdinPipe()), json.NewDecoder(bufio.NewReader(rig.Surely(cmd.StdoutPipe())))
	require.NoError(t, cmd.Start())
	killIfHung := func() *time.Timer { return time.AfterFunc(testenv.Patience, func() { _ = cmd.Process.Kill() }) }
	t.Cleanup(func() {
		if t.Failed() {
			_, _ = cmd.Process.Kill(), cmd.Wait()
			t.Log(stderr.String())
			return
		}
		defer killIfHung().Stop()
		_ = steps.Close()
		err := cmd.Wait()
		require.Empty(t, stderr.String())
		require.NoError(t, err)
	})
	return func(step scenarioStep) (answer scenarioAnswer) {
		defer killIfHung().Stop()
		require.NoError(t, json.NewEncoder(steps).Encode(step))
		require.NoError(t, answers.Decode(&answer), "at the step %q", step.Do)
		return answer
	}
}
