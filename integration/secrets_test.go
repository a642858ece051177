package integration

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
)

// secret is in every value that must be masked, and nowhere else.
const secret = "hunter2"

var (
	tokenFlags = []string{"--token", "full", "--read-token", "read"}
	asWriter   = []string{"Authorization", "Bearer full"}
	asReader   = []string{"Authorization", "Bearer read"}
)

// secretRun has a secret in each place and at each size at which the store treats an entry differently.
func secretRun(id, status, value string) []rig.Entry {
	const times = `"startedAt":1788000000000,"endedAt":1788000000001`
	node := func(seq int, fields string) rig.Entry {
		return rig.NodeEntry(id, seq, fmt.Sprintf(`{"seq":%d,"node":"n%[1]d","kind":"node","state":%q,%s,%s}`, seq, status, times, fields))
	}
	padded := func(size int) string {
		return fmt.Sprintf(`{"Authorization":%q,"pad":%q,"last":{"token":[%[1]q]}}`, value, strings.Repeat("x", size))
	}
	entries := []rig.Entry{
		rig.RunEntry(id, fmt.Sprintf(`{"workflow":"pay.js","status":%q,%s,"params":{"user":"ann","db":[{"pass_word":%q}]},`+
			`"labels":{"order":"42","apiKey":%[3]q,"auth":{"token":%[3]q}},"result":{"cookie":%[3]q}}`, status, times, value)),
		node(1, fmt.Sprintf(`"input":{"passwor\u0064":%q},"clientSecret":%[1]q,"error":{"secret":%[1]q}`, value)),
		node(2, `"input":`+padded(8<<10)+`,"error":`+padded(8<<10)),
		node(3, `"result":`+padded(1<<20)+`,"error":`+padded(64<<10)),
	}
	entries[1].Value = wire.EntryMagic + entries[1].Value
	return entries
}

func TestNoReaderSeesASecretInTheLog(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, tokenFlags...)
	entries := secretRun("a", wire.Failed, secret)
	r.Commit(append(secretRun("good", wire.Done, "other-"+secret), entries...)...)
	r.Commit(secretRun("open", wire.Running, secret)...)
	r.Publish(wire.SubjectLogCommit, `{"keys":[{"password":"`+secret+`"}]}`)
	r.AwaitDrained()

	masked := func(what, text string) {
		t.Helper()
		assert.False(t, strings.Contains(text, secret), "%s shows the secret", what)
		assert.True(t, strings.Contains(text, "[masked]"), "%s shows nothing masked: %s", what, wire.Clip(text, 500))
	}
	for query, body := range map[string]string{"executionTree": `{"id":"a"}`, "listExecutions": `{}`, "listRejects": `{}`} {
		masked(query+" over NATS", r.RawReply(query, body))
		masked(query+" to the full token", r.PostAPI(query, body, asWriter...).Body)
	}
	masked("an open run", r.RawReply("executionTree", `{"id":"open"}`))
	for _, path := range []string{
		"/api/v1/export?id=a", "/api/v1/export?id=a&format=otlp", "/runs", "/run?id=a",
		"/payload?field=result&key=" + url.QueryEscape(entries[3].Key),
	} {
		masked(path, r.Fetch(http.MethodGet, path, "", asWriter...).Body)
		masked(path, r.Fetch(http.MethodGet, path, "", asReader...).Body)
	}
	for _, command := range []string{"runs list", "runs show a --json", "runs export a", "runs export a --format otlp", "runs diff a good --json"} {
		masked(command, r.MustCLI(strings.Fields(command)...))
	}
	assert.NotContains(t, r.MustCLI("runs", "diff", "a", "good"), secret)

	// No answer depends on whether a guess is right.
	count := func(selection string) int {
		var page wire.Page[wire.Run]
		require.NoError(t, wire.Decode([]byte(r.RawReply("listExecutions", "{"+selection+"}")), &page))
		return page.TotalCount
	}
	for _, guess := range []string{
		`"search":"HUNTER"`, `"search":"pass_word\":\"h"`, `"filter":{"labels.apiKey":{"eq":"hunter2"}}`,
		`"filter":{"labels.apiKey":{"in":["hunter2"]}}`, `"filter":{"labels.apiKey":{"startsWith":"h"}}`,
		`"filter":{"labels.auth":{"contains":"hunter"}}`, `"filter":{"labels.auth":{"eq":"{\"token\":\"hunter2\"}"}}`,
	} {
		assert.Zero(t, count(guess), guess)
	}
	for _, selection := range []string{
		`"filter":{"labels.apiKey":{"notEq":"hunter2"}}`, `"filter":{"labels.apiKey":{"eq":"[masked]"}}`,
		`"filter":{"labels.order":{"eq":"42"}}`, `"search":"ann"`,
	} {
		assert.Equal(t, 3, count(selection), selection)
	}

	for _, e := range entries {
		overHTTP := func(headers []string) string {
			reply := r.PostAPI("entry", fmt.Sprintf(`{"key":%q}`, e.Key), headers...)
			return string(rig.Surely(base64.StdEncoding.DecodeString(reply.Field("data"))))
		}
		assert.True(t, e.Value == string(rig.Surely(r.Client.Entry(r.Ctx(), e.Key))), "entry over NATS")
		assert.True(t, strings.HasPrefix(overHTTP(asWriter), e.Value[:min(len(e.Value), 64<<10)]), "entry to the full token")
		masked("entry to the read token", overHTTP(asReader))
	}

	// The store holds what came, so the names can change.
	r.Stop()
	r.Start("--mask", "user,state,id")
	tree := r.TreeOf("a")
	assert.JSONEq(t, `{"user":"[masked]","db":[{"pass_word":"hunter2"}]}`, string(tree.Execution.Params))
	assert.Equal(t, wire.Failed, tree.Rows[0].State)
	assert.Zero(t, count(`"search":"ann"`))
	r.Stop()
	r.Start("--mask", "")
	assert.NotContains(t, r.RawReply("executionTree", `{"id":"a"}`), "[masked]")
	assert.Equal(t, 3, count(`"search":"HUNTER"`))
}

func TestOnlyTheFullTokenGetsASecretFromAnotherPartition(t *testing.T) {
	t.Parallel()
	fleet := rig.StartFleet(onOwnNATS(t), 2)
	fleet[0].Stop()
	fleet[0].Start(append(rig.PartitionFlags(0, 2), tokenFlags...)...)
	fleet[0].CommitTo(1, secretRun("a", wire.Done, secret)[0])
	entry := func(headers []string) string {
		reply := fleet[0].PostAPI("entry", `{"key":"dag:log:a:exec"}`, headers...)
		return string(rig.Surely(base64.StdEncoding.DecodeString(reply.Field("data"))))
	}
	assert.Contains(t, entry(asWriter), secret)
	assert.NotContains(t, entry(asReader), secret)
	assert.Contains(t, entry(asReader), "[masked]")
}
