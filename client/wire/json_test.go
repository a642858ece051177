package wire

import "testing"

func TestDecodeNamesTheCause(t *testing.T) {
	for body, want := range map[string]string{
		``:                    "",
		"{\"limit\":5}\n":     "",
		`{"limt":5}`:          `unknown field "limt"`,
		`{"limit":"5"}`:       `field "limit" must be a whole number, not string`,
		`[]`:                  "the body must be a JSON object",
		`{"limit":5`:          "invalid JSON: it ends too early",
		`{"limit":5}{}`:       "invalid JSON: more follows the object, at byte 11",
		`{"search":["a"],"x"`: "invalid JSON: it ends too early",
	} {
		err := Decode([]byte(body), new(ListExecutionsRequest))
		if want == "" && err != nil || want != "" && (!HasCode(err, BadRequest) || err.Error() != want) {
			t.Errorf("Decode(%s) = %v, want %q", body, err, want)
		}
	}
}
