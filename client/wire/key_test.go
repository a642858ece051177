package wire

import (
	"regexp"
	"strings"
	"testing"
)

func TestParseKey(t *testing.T) {
	longest := strings.Repeat("i", MaxIDBytes)
	for text, want := range map[string]Key{
		"dag:log:a:exec":                {"a", RunSeq},
		"dag:log:a:n:000000":            {"a", 0},
		"dag:log:a:n:999999":            {"a", MaxSeq},
		"dag:log:a:n:000001:exec":       {"a:n:000001", RunSeq},
		"dag:log:a:exec:n:000002":       {"a:exec", 2},
		"dag:log:::exec":                {":", RunSeq},
		"dag:log:" + longest + ":exec":  {longest, RunSeq},
		"dag:log:" + longest + "i:exec": {},
		"dag:log::exec":                 {},
		"dag:log:exec":                  {},
		"dag:log:pending":               {},
		"dag:log:a:n:00001":             {},
		"dag:log:a:n:0000001":           {},
		"dag:log:a:n:+00001":            {},
		"dag:log:a:n:٠٠١":               {},
		"DAG:log:a:exec":                {},
		"session:1":                     {},
	} {
		if got, ok := ParseKey(text); got != want || ok != (want != Key{}) {
			t.Errorf("ParseKey(%q) = %v, %v; want %v", text, got, ok, want)
		}
	}
}

func FuzzParseKey(f *testing.F) {
	grammar := regexp.MustCompile(`(?s)^dag:log:(.+):(?:exec|n:[0-9]{6})$`)
	for _, seed := range []string{"dag:log:a:exec", "dag:log:a:n:000001:n:000002", "dag:log::n:000001", "dag:log:\xff:exec", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		key, ok := ParseKey(text)
		match := grammar.FindStringSubmatch(text)
		if want := match != nil && len(match[1]) <= MaxIDBytes; ok != want {
			t.Fatalf("ParseKey(%q) says %v, the grammar %v", text, ok, want)
		}
		if ok && (key.String() != text || key.ExecutionID != match[1]) {
			t.Fatalf("ParseKey(%q) = %#v", text, key)
		}
	})
}
