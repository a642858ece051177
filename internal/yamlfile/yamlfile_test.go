package yamlfile

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
)

func TestReadKeepsValuesAsTyped(t *testing.T) {
	for text, want := range map[string]string{
		"a: 007\nb: no\nc: 2024-01-01\nd: 0x1F\ne: +1":        `1:{"a":"007","b":"no","c":"2024-01-01","d":"0x1F","e":"+1"}`,
		"a: 90071992547409931234567\nb: 1.10\nc: '1'\nd: ~":   `1:{"a":90071992547409931234567,"b":1.10,"c":"1","d":null}`,
		"a: True\nb: !!str 5\n404: <b>":                       `1:{"a":true,"b":"5","404":"<b>"}`,
		"---\na: 1\n---\n---\n- b: 2\n- c: 3":                 `2:{"a":1} 5:{"b":2} 6:{"c":3}`,
		"- &base {a: 1, b: 2}\n- <<: *base\n  b: 3":           `1:{"a":1,"b":2} 2:{"b":3,"a":1}`,
		"[\n\t{\"a\": \"\\ud83d\\ude80\"},\n\t{\"b\":1e999}]": `2:{"a":"🚀"} 3:{"b":1e999}`,
		"\ufeffa: 1\r\nb: x\r\n":                              `1:{"a":1,"b":"x"}`,
		"\xff\xfea\x00:\x00 \x00\x2f\x04":                     `1:{"a":"Я"}`,
		"# why\n{\n\t# so\n\t\"a\": \"//b\"\n}":               `2:{"a":"//b"}`,
		"# nothing\n":                                         ``,
	} {
		items, err := Read(strings.NewReader(text))
		require.NoError(t, err, text)
		var got []string
		for _, item := range items {
			got = append(got, fmt.Sprintf("%d:%s", item.Line, item.JSON))
		}
		require.Equal(t, want, strings.Join(got, " "))
	}
}

func TestSyntaxErrorsNameTheirCause(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{"a:\n\tb: 2", "line 2: YAML is indented with spaces"},
		{"\ta: 1", "line 1: YAML is indented with spaces"},
		{"a:\n  - b: 1\n    c: 2\n  \td: 3", "line 4: YAML is indented with spaces"},
		{"a: |\n  \n  x\n  \ty\nb:\n\tc: 1", "line 6: YAML is indented with spaces"},
		{"{\n\t\"a\": 1\n\t\"b\": 2\n}", "did not find expected ',' or '}'"},
		{"```yaml\na: 1\n```\n", "line 1: this is a Markdown code fence"},
		{"Here it is:\r\n\r\n```json\r\n{}\r\n```\r\n", "line 3: this is a Markdown code fence"},
		{"a: 1\n```\n", "line 2: this is a Markdown code fence"},
		{"// exported\n{\"a\": 1}", "line 1: JSON has no comments"},
		{"{\"url\": \"http://x\",\n/* why */\n\"a\": 1}", "line 2: JSON has no comments"},
		{"{\n\"limit\": 5 // at most\n}", "line 2: JSON has no comments"},
		{"a:\n- id:\u00a0x\n  b: 1", "line 2: this line has a no-break space"},
		{"a: 1\ntopic: *.user.created\n", "line 2: a value that starts with * needs quotes"},
	} {
		_, err := Read(strings.NewReader(c.text))
		require.ErrorContains(t, err, c.want, c.text)
	}
}

func TestFaultsNameTheirLine(t *testing.T) {
	for text, want := range map[string]string{
		"a: 1\nb: 2\na: 3":          `line 3: field "a" is already set on line 1`,
		"{\"a\":1,\n\"a\":2}":       `line 2: field "a" is already set on line 1`,
		"a: 1\n\tb: 2":              "line 2",
		"- a: 1\n- text":            "line 2: expected an object",
		"a: &a [*a]":                "line 1: nested too deeply",
		"a: &a {<<: *a}":            "line 1: nested too deeply",
		"name: caf\xe9":             "not UTF-8",
		"name: x\n\nnick: y":        `line 3: unknown field "nick"`,
		"{\n\"name\":\n [\"x\"]\n}": `line 2: field "name" must be a string`,
	} {
		items, err := Read(strings.NewReader(text))
		if err == nil {
			err = items[0].Decode(&struct {
				Name string `json:"name"`
			}{})
		}
		require.ErrorContains(t, err, want)
		require.True(t, wire.HasCode(err, wire.BadRequest))
	}
}
