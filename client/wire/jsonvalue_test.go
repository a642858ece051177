package wire

import "testing"

func TestSameJSON(t *testing.T) {
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{`{"a":1,"b":[{"c":2,"d":3}]}`, `{ "b": [{"d":3,"c":2}], "a": 1 }`, true},
		{`{"é":"<"}`, `{"\u00e9":"\u003c"}`, true},
		{``, `null`, true},
		{``, `{}`, false},
		{`[1,2]`, `[2,1]`, false},
		{`9007199254740993`, `9007199254740992`, false},
		{`1`, `1.0`, false},
		{`1`, `"1"`, false},
	} {
		if got := SameJSON([]byte(c.a), []byte(c.b)); got != c.same {
			t.Errorf("SameJSON(%s, %s) = %v", c.a, c.b, got)
		}
	}
}

func TestAppendJSONString(t *testing.T) {
	for text, want := range map[string]string{
		"<é&>":    `"<é&>"`,
		"a\"\\\n": `"a\"\\\n"`,
		"a\xff":   `"a\ufffd"`,
	} {
		if got := string(AppendJSONString(nil, text)); got != want {
			t.Errorf("AppendJSONString(%q) = %s, want %s", text, got, want)
		}
	}
}
