package triggerfile

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/yamlfile"
)

func mustRead(t *testing.T, text string) []Declaration {
	t.Helper()
	declared, err := Read(strings.NewReader(text))
	require.NoError(t, err, text)
	return declared
}

func TestEveryFormOfAFileReadsAlike(t *testing.T) {
	want := wire.Trigger{ID: "007", Name: "42", Topic: "a.>", Script: "s.js", Params: json.RawMessage(`{"n":9007199254740993,"c":"NO"}`)}
	const fields = `id: 007, name: 42, topic: a.>, script: s.js, params: {n: 9007199254740993, c: NO}`
	for _, text := range []string{
		"triggers:\n- {" + fields + ", enabled: false}\n",
		"\ufeff# Triggers\r\n\r\nTriggers:\r\n  - {" + fields + ", Enabled: No}\r\n",
		"- {" + fields + ", enabled: 'off'}",
		"---\n{<<: {enabled: FALSE, name: other}, " + fields + "}\n---\n",
		`[{"id":"007","name":"42","topic":"a.\u003e","script":"s.js","params":{"n": 9007199254740993, "c": "NO"},"enabled":false,"revision":3}]`,
	} {
		declared := mustRead(t, text)
		require.Len(t, declared, 1)
		require.Equal(t, want, declared[0].Trigger, text)
	}
	require.Empty(t, mustRead(t, "triggers: []"))
}

func TestEveryFaultIsNamedWithItsLine(t *testing.T) {
	_, err := Read(strings.NewReader(`triggers:
  - id: a
    name: A
    topic: dag.>
    script: a.js
  - id: b
    name: B
    topic: b
    enabled: maybe
    params: [1]
  - id: c
    enable: false
  - {id: a, name: [A], topic: a, script: a.js}
`))
	require.EqualError(t, err, `line 4: topic "dag.>" would loop: it matches dag.log.commit, on which runs cause messages
line 6: field "script" is missing or empty
line 10: field "params" must be an object
line 9: field "enabled" must be true or false, not "maybe"
line 12: unknown field "enable"
line 13: field "name" must be text
line 13: the id "a" is already used on line 2; give each trigger its own id`)

	for text, fault := range map[string]string{
		"# nothing\n":                "the file is empty",
		"triggers:\n":                `line 1: field "triggers" must be a list`,
		"triggers:\n- a\n":           "line 2: each member",
		"triggers: []\nprune: yes\n": `line 2: unknown field "prune"`,
	} {
		_, err := Read(strings.NewReader(text))
		require.ErrorContains(t, err, fault)
	}
}

func TestAnExportReadsBackAsItWas(t *testing.T) {
	var stored []wire.Trigger
	for i, text := range []string{"007", "1e999", "-0", "no", "null", "~", "true", "<<", "2024-01-01", " a ", "a: b", "# a", "*", "- a", "'", `"`,
		"a\n  b\n", "\n a", "\ta", "\x1b[2J\u202e", "a\u0085b\u2028", "Заказ 😀", strings.Repeat("long  line ", 30)} {
		quoted, _ := wire.Encode(text)
		params := fmt.Appendf(nil, `{%s:[%s,"",{},[],null,1e999,1.50,123456789012345678901234567890]}`, quoted, quoted)
		stored = append(stored, wire.Trigger{ID: fmt.Sprintf("%03d", i), Name: text, Topic: "*.a", Script: "1.50", Params: params, Enabled: i%2 == 0})
	}
	stored[0].Durability = wire.Durability{Durable: true, When: "data.a == 'b: c'\n&& true", Concurrency: 3}
	stored[1].Topic, stored[1].Durability = "", wire.Durability{Durable: true, Schedule: "@daily", TimeZone: "Europe/Lisbon"}
	text, err := yamlfile.Marshal(Export(stored))
	require.NoError(t, err)
	declared, err := Read(bytes.NewReader(text))
	require.NoError(t, err, string(text))
	require.Len(t, declared, len(stored))
	for i, d := range declared {
		require.Equal(t, stored[i], d.Trigger)
	}
}

func TestPlanPairsByIDAndThenByName(t *testing.T) {
	stored := []wire.Trigger{
		{ID: "a", Name: "A", Topic: "t", Script: "s", Enabled: true, Params: json.RawMessage(`{"x":1,"y":"\u00e9"}`)},
		{ID: "trg-1", Name: "A", Topic: "t", Script: "s", Enabled: true, Revision: 7},
		{ID: "gone", Name: "Gone", Topic: "t", Script: "s"},
	}
	declared := mustRead(t, `
- {name: New, topic: t, script: s}
- {id: a, name: A, topic: t, script: s, params: {y: é, x: 1}}
- {name: A, topic: u, script: s}`)
	plan, err := NewPlan(declared, stored, Options{Prune: true})
	require.NoError(t, err)
	var commands []string
	for _, step := range plan.Steps {
		subject, command := step.Command(wire.Attribution{})
		body, _ := wire.Encode(command)
		commands = append(commands, subject+" "+string(body))
	}
	require.Equal(t, []string{
		`dag.triggers.delete {"id":"gone","ifRevision":0}`,
		`dag.triggers.update {"id":"trg-1","name":"A","topic":"u","script":"s","params":null,"enabled":true,` +
			`"durable":false,"when":"","schedule":"","timeZone":"","concurrency":0,"ifRevision":7}`,
		`dag.triggers.create {"name":"New","topic":"t","script":"s","enabled":true}`,
	}, commands)
	require.Equal(t, 1, plan.Unchanged)

	_, err = NewPlan(declared[2:], stored, Options{})
	require.ErrorContains(t, err, `line 4: the triggers a and trg-1 are both named "A"`)
	_, err = NewPlan(mustRead(t, "{id: GONE, name: n, topic: t, script: s}"), stored, Options{})
	require.ErrorContains(t, err, `line 1: the id "GONE" differs from the stored "gone" only in letter case`)
	plan, err = NewPlan(mustRead(t, "{id: GONE, name: n, topic: t, script: s}"), stored[2:], Options{Prune: true})
	require.NoError(t, err)
	require.Equal(t, []string{"delete", "create"}, []string{plan.Steps[0].Action, plan.Steps[1].Action})
}

func TestPlanRefusesASetThatWouldNotFit(t *testing.T) {
	large := strings.Repeat("x", 400<<10)
	stored := []wire.Trigger{{ID: "old", Name: large}}
	declared := []Declaration{{Trigger: wire.Trigger{ID: "new", Name: large}}}
	_, err := NewPlan(declared, stored, Options{})
	require.True(t, wire.HasCode(err, wire.TooLarge), err)
	_, err = NewPlan(declared, stored, Options{Prune: true})
	require.NoError(t, err)
}
