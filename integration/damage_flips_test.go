package integration

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

var flipSeeds = flag.Int("flips", 4, "damaged copies of each store to start a worker on")

// A question is a query's name and body.
type question struct{ name, body string }

var searchQuestion = question{"listExecutions", `{"search":"open"}`}

// fillForFlips stores something of every form in the three stores, and returns queries that read it all back.
func fillForFlips(r *rig.Rig) (questions []question) {
	ask := func(name, format string, args ...any) {
		questions = append(questions, question{name, fmt.Sprintf(format, args...)})
	}
	dice := rand.New(rand.NewPCG(1, 1))
	noise := func(words int) (text string) {
		for range words {
			text += fmt.Sprintf("%x ", dice.Uint64())
		}
		return text
	}
	var entries []rig.Entry
	for i := range 12 {
		id := fmt.Sprint("run-", i)
		run := rig.DoneRun(id)
		if i%4 == 0 {
			run = rig.RunEntry(id, fmt.Sprintf(`{"id":%q,"workflow":"open","status":"running","startedAt":%d}`, id, 1788000000000+i))
		}
		// The first node is long enough to be stored in chunks.
		output := noise(20 + 2500*max(0, 1-i))
		node := rig.NodeEntry(id, 1, fmt.Sprintf(`{"seq":1,"node":"n","state":"done","startedAt":1788000000100,"endedAt":1788000000200,"output":%q}`, output))
		entries = append(entries, run, node)
		ask("executionTree", `{"id":%q}`, id)
		ask("entry", `{"key":%q}`, run.Key)
		ask("entry", `{"key":%q}`, node.Key)
	}
	r.Commit(entries...)
	ask("listExecutions", `{}`)
	questions = append(questions, searchQuestion)

	space := fillFeeds(r)
	var changes []string
	for i := range 20 {
		changes = append(changes, rig.DictPut(fmt.Sprint("named", i), fmt.Sprintf(`{"country":"RU","name":%q}`, noise(10))))
		ask("getRecord", `{"bundle":"space","dictionary":"craft","key":"named%d","locale":"en"}`, i)
	}
	space.Apply("craft", changes...)
	ask("listRecords", `{"bundle":"space","dictionary":"craft"}`)
	ask("dictionaryHistory", `{"bundle":"space","dictionary":"craft"}`)
	ask("listDictionaries", `{}`)

	for i := range 10 {
		r.AddTrigger(fmt.Sprint("trigger-", i), fmt.Sprint("topic.", i))
		ask("triggerHistory", `{"id":"trigger-%d"}`, i)
	}
	ask("listTriggers", `{}`)
	ask("activeTriggers", `{}`)
	return questions
}

// flipBits flips bits anywhere in a file but in its long runs of zeros, which hold nothing.
func flipBits(t *testing.T, path string, dice *rand.Rand) {
	file := fileBytes(t, path)
	for flips := 1 + dice.IntN(6); flips > 0; {
		at := dice.IntN(len(file))
		if line := file[at&^15:][:16]; bytes.Count(line, []byte{0}) < len(line) {
			file[at] ^= 1 << dice.IntN(8)
			flips--
		}
	}
	require.NoError(t, os.WriteFile(path, file, 0o600))
}

// requireWithin fails unless got says nothing that want does not. Under a mark of damage it may say less.
func requireWithin(t *testing.T, want, got gjson.Result, path string) {
	t.Helper()
	if !strings.Contains(got.Raw, `"damaged":true`) {
		require.Equal(t, want.Raw, got.Raw, path)
		return
	}
	if got.Get("damaged").Bool() && !got.IsArray() {
		for _, field := range []string{"data", "output", "workflow", "node", "topic"} {
			if value := got.Get(field); value.String() != "" {
				require.Equal(t, want.Get(field).Raw, value.Raw, path+"."+field)
			}
		}
		return
	}
	got.ForEach(func(key, value gjson.Result) bool {
		if (key.Str == "rows" || key.Str == "totalRows") && got.Get("rows.#").Int() == 0 {
			return true // the tree of a damaged run has no rows
		}
		requireWithin(t, want.Get(key.String()), value, path+"."+key.String())
		return true
	})
}

func TestDamageByBitFlipsGivesRightAnswersOrErrors(t *testing.T) {
	t.Parallel()
	sound := rig.Start(t, "--stall-after", "10000h")
	questions := fillForFlips(sound)
	answers := map[question]string{}
	for _, q := range questions {
		reply := sound.PostAPI(q.name, q.body)
		require.Equal(t, http.StatusOK, reply.Status, "%v: %s", q, reply.Body)
		answers[q] = reply.Body
	}
	sound.Stop()
	projected := sound.ValkeyContents("dict:*")

	for _, file := range []string{"log.db", "triggers.db", "dict.db"} {
		for seed := range uint64(*flipSeeds) {
			t.Run(fmt.Sprint(file, "/", seed), func(t *testing.T) {
				t.Parallel()
				r := rig.New(t, "--stall-after", "10000h")
				require.NoError(t, os.CopyFS(r.Data, os.DirFS(sound.Data)))
				// Without the write counter, the worker rewrites all of this from the damaged store.
				for key, value := range projected {
					rig.DictRig{Rig: r}.Do("SET", key, value)
				}
				flipBits(t, filepath.Join(r.Data, file), rand.New(rand.NewPCG(seed, 2)))
				checked := r.CLI("check", "--data", r.Data)

				r.Launch()
				awaitSettledOrDamaged(r)
				differs := false
				for _, q := range questions {
					reply := r.PostAPI(q.name, q.body)
					differs = differs || reply.Body != answers[q]
					switch {
					case reply.Status == http.StatusOK && q == searchQuestion:
						// A search passes over what is damaged.
						require.Subset(t, gjson.Get(answers[q], "items").Value(), gjson.Get(reply.Body, "items").Value())
					case reply.Status == http.StatusOK:
						requireWithin(t, gjson.Parse(answers[q]), gjson.Parse(reply.Body), q.name+q.body)
					default:
						require.GreaterOrEqual(t, reply.Status, http.StatusInternalServerError, "%v: %s", q, reply.Body)
						require.Regexp(t, "damaged|fails its checksum", reply.Body, q)
					}
				}
				require.Equal(t, projected, r.ValkeyContents("dict:*"))
				if differs {
					require.Equal(t, 1, checked.Code, "check must see what a query does")
					require.Contains(t, r.PostAPI("status", `{}`).Field("problems.#.part"), "store")
				}
				r.Stop()

				repaired := r.CLI("check", "--repair", "--data", r.Data)
				if repaired.Code != 0 {
					require.Contains(t, repaired.Stdout, "restore a backup")
					return
				}
				r.MustCLI("check", "--data", r.Data)
			})
		}
	}
}

// awaitSettledOrDamaged waits until the worker serves, and has written to Valkey all that it can.
func awaitSettledOrDamaged(r *rig.Rig) {
	testenv.Eventually(r.T, func() error {
		require.False(r.T, r.Worker.Exited(), r.Worker.Output())
		if code, body := r.Get("/readyz"); code != http.StatusOK && !strings.Contains(body, "damaged") {
			return fmt.Errorf("%d %s", code, body)
		}
		status := r.PostAPI("projectionStatus", `{}`)
		if status.Status == http.StatusOK && status.Field("dirty") == status.Field("parkedCount") || strings.Contains(status.Body, "is damaged") {
			return nil
		}
		return fmt.Errorf("%s\n%s", status.Body, r.Worker.Output())
	})
}
