package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// sdkStage plays steps with the SDK on Node, against servers that the test has set up.
func sdkStage(t *testing.T, r *rig.Rig, urls scenarioURLs) (play func(steps ...string)) {
	stage := &scenarioStage{Rig: r, player: startSDKPlayer(t, "node", urls)}
	return func(steps ...string) { stage.play(t.Name(), strings.Join(steps, "\n")) }
}

func recordingSteps(id string) []string {
	return []string{
		`{"do":"start","as":"run","workflow":"w.js","id":"` + id + `"}`, `{"do":"close","on":"run"}`, `{"do":"flush"}`,
		`{"do":"query","name":"executionTree","value":{"id":"` + id + `"},"await":{"execution":{"status":"done"}}}`,
	}
}

func TestSDKFollowsAFailoverBehindOneAddress(t *testing.T) {
	t.Parallel()
	rig.SDKCommand(t, "node")
	r := rig.New(t)
	pair := testenv.StartValkeyPair(t, r.Valkey)
	r.ValkeyURL = pair.URL
	r.Start()
	play := sdkStage(t, r, scenarioURLs{r.NATSURL, pair.URL, r.NATSURL, pair.URL})
	play(`{"do":"connect"}`)
	for _, when := range []string{"before", "after"} {
		if when == "after" {
			pair.FailOverApart()
		}
		pair.Primary.Command("SET", "dict:b:d:en:k", `{"businessKey":"`+when+`"}`)
		play(`{"do":"read","definition":{"bundle":"b","name":"d"},"locale":"en","keys":["k"],"await":[{"key":"` + when + `"}]}`)
		play(recordingSteps(when)...)
	}
	play(`{"do":"disconnect"}`)
}

func TestSDKFindsThePrimaryByTheWorkersSentinelURL(t *testing.T) {
	t.Parallel()
	rig.SDKCommand(t, "node")
	r := rig.Start(t)
	sentinel := testenv.FreeAddr(t)
	config := fmt.Sprintf("bind %s\nsentinel monitor main %s 1\n",
		strings.Replace(sentinel, ":", "\nport ", 1), strings.Replace(r.Valkey.Addr, ":", " ", 1))
	testenv.Start(t, exec.Command(testenv.ValkeyProgram(t), r.DictFile("sentinel.conf", config), "--sentinel")).AwaitOutput(t, `\+monitor`)
	// The first Sentinel is down.
	url := "valkey://" + testenv.FreeAddr(t) + "?master_set=main&addr=" + sentinel
	play := sdkStage(t, r, scenarioURLs{r.NATSURL, url, r.NATSURL, url})
	play(`{"do":"connect"}`)
	play(recordingSteps("run")...)
	play(`{"do":"disconnect"}`)
}

func TestSDKWorksOnAValkeyClusterUnderTheLeastACL(t *testing.T) {
	t.Parallel()
	rig.SDKCommand(t, "node")
	r := rig.New(t)
	nodes := r.UseValkeyCluster(false).Nodes()
	r.Start()
	for _, node := range nodes {
		for rule := range strings.Lines(string(fileBytes(t, "../docs/examples/valkey-users.acl"))) {
			if words := strings.Fields(rule); words[1] == "runtime" || words[1] == "reader" {
				node.Command(append([]string{"ACL", "SETUSER"}, words[1:]...)...)
			}
		}
	}
	for _, key := range []string{"a", "b", "c"} {
		require.NoError(t, r.KV.Do(r.Ctx(), r.KV.B().Set().Key("dict:b:d:en:"+key).Value(`{"businessKey":"`+key+`"}`).Build()).Error())
	}
	urlOf := func(user string) string { return fmt.Sprintf("cluster://%s:%[1]s-password@%s", user, nodes[0].Addr) }
	play := sdkStage(t, r, scenarioURLs{r.NATSURL, urlOf("runtime"), r.NATSURL, urlOf("reader")})
	play(`{"do":"connect"}`)
	for i := range 5 {
		play(recordingSteps(fmt.Sprint("run", i))...)
	}
	play(`{"do":"read","definition":{"bundle":"b","name":"d"},"locale":"en","keys":["c","x","a","b"],`+
		`"want":[{"key":"c"},null,{"key":"a"},{"key":"b"}]}`, `{"do":"disconnect"}`)
	for _, node := range nodes {
		require.NotContains(t, node.Command("ACL", "LOG"), "username")
	}
}

func TestSDKNamesAMissingPermissionToPull(t *testing.T) {
	t.Parallel()
	rig.SDKCommand(t, "node")
	users := filepath.Join(t.TempDir(), "users.conf")
	withoutPull := strings.Replace(string(fileBytes(t, exampleUsers)), `"$JS.API.CONSUMER.MSG.NEXT.DAG_FIRINGS.*", `, "", 1)
	require.NoError(t, os.WriteFile(users, []byte(withoutPull), 0o600))
	r, _ := newLeastRig(t, users)
	r.Launch()
	r.AwaitReadyz()
	r.AddDurable("kept", "order.kept", wire.Durability{})
	as := func(user string) string { return strings.Replace(r.NATSURL, "//", "//"+user+":"+user+"@", 1) }
	sdkStage(t, r, scenarioURLs{as("runtime"), valkeyUserURL(r, "runtime"), as("operator"), valkeyUserURL(r, "reader")})(
		`{"do":"connect"}`, `{"do":"serve","name":"shop"}`, `{"do":"errors","await":"~take the firings of trigger kept"}`,
		`{"do":"query","name":"listRuntimes","await":{"items":[{"failures":[{"trigger":"kept","error":"~CONSUMER.MSG.NEXT"}]}]}}`,
		`{"do":"disconnect"}`)
}
