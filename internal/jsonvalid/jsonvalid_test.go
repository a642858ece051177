package jsonvalid

import (
	"encoding/json"
	"strings"
	"testing"
)

func FuzzObjectAgreesWithTheStandardLibrary(f *testing.F) {
	for _, value := range []string{
		`1`, `01`, `1.`, `-`, `1e+5`, `1,`, `tru`, `null`, `[1,]`, `[{"b":[]}]`, `1}{`, "1}\x00",
		`"\q"`, `"\u12"`, `"\ud800"`, "\"\x01\"", "\"\xff\"", `"` + strings.Repeat("long ", 20) + "\n\"",
	} {
		f.Add(` {"a":` + value + "}\n")
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, text string) {
		want := json.Valid([]byte(text)) && strings.TrimSpace(text)[0] == '{'
		if got := Object(text); got != want && len(text) < 10_000 {
			t.Fatalf("Object(%q) = %v", text, got)
		}
	})
}
