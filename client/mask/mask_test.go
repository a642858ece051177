package mask_test

import (
	"encoding/json"
	"flag"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/rp-dag/rp-dag/client/mask"
)

func masker(t require.TestingT, names ...string) *mask.Masker {
	m, err := mask.New(names...)
	require.NoError(t, err)
	return m
}

func TestDefaultNames(t *testing.T) {
	for _, name := range []string{
		"token", "TOKEN", "_token_", "password", "db_password", "Passwd", "clientSecret", "X-API-Key", "api_ke_y",
		"Proxy-Authorization", "Set-Cookie", "access_token", "refresh-token", "privateKey", "mot-de-ſecreT",
	} {
		assert.True(t, mask.Default().Hides(name), name)
	}
	for _, name := range []string{"", "n", "tokens", "nextPageToken", "passwordHint", "secretary", "key", "é"} {
		assert.False(t, mask.Default().Hides(name), name)
	}
}

func TestOwnNames(t *testing.T) {
	m := masker(t, "SSN", " *e-mail", "Contraseña", "q")
	assert.Equal(t, "*email,contraseña,q,ssn", m.String())
	assert.Equal(t, `{"workEmail":"[masked]","CONTRASEÑA":"[masked]","Q":"[masked]","assn":1,"password":2}`,
		string(m.JSON([]byte(`{"workEmail":"a","CONTRASEÑA":"b","Q":3,"assn":1,"password":2}`))))
	assert.True(t, masker(t, mask.Defaults, "ssn").Hides("password"))
	assert.True(t, masker(t, "").IsOff())
	for _, bad := range []string{"*", "_", "pass*", `a"b`} {
		_, err := mask.New(bad)
		assert.ErrorContains(t, err, "is no field name")
	}
}

func TestFields(t *testing.T) {
	for text, want := range map[string]string{
		`{"token":"a","b":[{"secret":{"c":["}"]}}],"d":1e3}`: `{"token":"[masked]","b":[{"secret":"[masked]"}],"d":1e3}`,
		`{ "token" : 12 , "cookie" :null }`:                  `{ "token" : "[masked]" , "cookie" :"[masked]" }`,
		`{"passwor\u0064":"a\\","toke\u006e_":"b\""}`:        `{"passwor\u0064":"[masked]","toke\u006e_":"[masked]"}`,
		`{"token":1,"token":2}`:                              `{"token":"[masked]","token":"[masked]"}`,
		`{"a\"token":1,"b":"token","c":":","d":"token\":1"}`: `{"a\"token":1,"b":"token","c":":","d":"token\":1"}`,
		`{"a":1,"password":"cut sho`:                         `{"a":1,"password":"[masked]"`,
		`not JSON: {"password":"a"} {"token":[1,`:            `not JSON: {"password":"[masked]"} {"token":"[masked]"`,
	} {
		assert.Equal(t, want, string(mask.Default().Fields([]byte(text))))
	}
}

func TestEntrySparesItsStructure(t *testing.T) {
	entry := `{"id":"r", "state" : "done","labels":{"id":"7"},"input":{"state":"NY"},"result":1}`
	assert.Equal(t, `{"id":"r", "state" : "done","labels":{"id":"[masked]"},"input":{"state":"[masked]"},"result":"[masked]"}`,
		string(masker(t, "id", "state", "labels", "result").Entry([]byte(entry))))
}

func TestLabelsAreNotChangedInPlace(t *testing.T) {
	labels := map[string]string{"token": "a", "order": "7"}
	assert.Equal(t, map[string]string{"token": mask.Text, "order": "7"}, mask.Default().Labels(labels))
	assert.Equal(t, "a", labels["token"])
}

var awkwardText = rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{
	"token", "Secret", "pass", "word", "_", `"`, `\`, ":", `":`, "{", "]", ",", " ", "é", "\n", "x",
}), 0, 3), func(pieces []string) string { return strings.Join(pieces, "") })

func document(depth int) *rapid.Generator[any] {
	leaves := rapid.OneOf(awkwardText.AsAny(), rapid.SampledFrom([]any{nil, true, 1.5}))
	if depth == 0 {
		return leaves
	}
	inner := document(depth - 1)
	return rapid.OneOf(leaves, rapid.SliceOfN(inner, 0, 3).AsAny(), rapid.MapOfN(awkwardText, inner, 0, 4).AsAny())
}

// maskDecoded is the contract, spelled out on decoded JSON.
func maskDecoded(value any) any {
	switch v := value.(type) {
	case []any:
		for i := range v {
			v[i] = maskDecoded(v[i])
		}
	case map[string]any:
		for name := range v {
			v[name] = maskDecoded(v[name])
			folded := strings.ToLower(strings.ReplaceAll(name, "_", ""))
			if folded == "token" || strings.HasSuffix(folded, "secret") || strings.HasSuffix(folded, "password") {
				v[name] = mask.Text
			}
		}
	}
	return value
}

func seedProperties(t *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		require.NoError(t, seed.Value.Set("1"))
	}
}

func TestFieldsAgreesWithADecoder(t *testing.T) {
	seedProperties(t)
	rapid.Check(t, func(t *rapid.T) {
		value := document(4).Draw(t, "document")
		text, err := json.MarshalIndent(value, "", rapid.SampledFrom([]string{"", " "}).Draw(t, "indent"))
		require.NoError(t, err)
		want, err := json.Marshal(maskDecoded(value))
		require.NoError(t, err)
		require.JSONEq(t, string(want), string(mask.Default().Fields(text)))
		cut := text[:rapid.IntRange(0, len(text)).Draw(t, "cut")]
		require.NotPanics(t, func() { masker(t, "id", "token").Entry(cut) })
	})
}

func TestMessage(t *testing.T) {
	for text, want := range map[string]string{
		`field "db.token.0": 'a b' does not match '^x'`: `field "db.token.0": [masked] is refused`,
		`field "name": 'a b' does not match '^x'`:       `field "name": 'a b' does not match '^x'`,
		`not a key: {"password":"a b"}`:                 `not a key: {"password":"[masked]"}`,
	} {
		assert.Equal(t, want, mask.Default().Message(text))
	}
}
