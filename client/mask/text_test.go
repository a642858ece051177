package mask_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/rp-dag/rp-dag/client/mask"
)

// Each of these has a secret between ‹ and ›.
var secretTexts = []string{
	`dial postgres://ann:‹hunter2›@db:5432/shop: refused`, `redis://:‹p@s:s›@cache`, `nats://a:4222,nats://ann@corp:‹1234›@b`,
	`Get "https://api/x?page=2&token=‹a.b-c›&q=é": timeout`, `https://u:‹p›@api?access_token=‹t›`,
	`host=db password=‹hunter2› user=ann`, `Server=db;Password=‹hunter2›;`, "A=1\nDB_PASSWORD=‹a\\b›\nC=2", `curl --api-key=‹é1› -v`,
	`password='‹a b›' x`, `secret = "‹a \" b›" x`, `sqlserver://db:1433;user=ann@corp;password=‹p›`,
	`400: {"user":"ann","password": "‹a \"b\"›","n":1}`, `{"token":‹{"a":["}"]}›,"secret":‹12›}`, `{'apiKey': '‹a b›', 'n': 1}`,
	`{"body":"{\"token\":\"‹a›\",\"url\":\"\/x?token=‹b›\"}"}`, `{"password":"‹cut sho›`,
	`-H 'Authorization: Bearer ‹eyJ.a-b›' -v`, `map[Authorization:[Basic ‹YTpi›] Host:[api]]`, `Authorization=Bearer ‹abc1›`,
	`{"url":"/x?a\u003d1\u0026token\u003d‹b›"}`, `{\u0022token\u0022:\u0022‹a›\u0022}`, `{\"token\":\n\t\"‹a›\"}`,
}

var harmlessTexts = []string{
	`invalid token: expired`, `Unexpected token: '}'`, `password too short`, `field "password": is required`, `token == other`,
	`token = next()`, `UPDATE users SET password=$1, token=? WHERE id=$2`, `Get "https://api?token=": timeout`, `?token=&page=2`,
	`?pageToken=abc&tokens=2`, `https://ann@host:8080/a:b@c`, `http://host:8080 ann@example.com`, `http://host:8080,ann@example.com`,
	`https://registry/@scope/name@1.2`, `git@host:org/repo`, `authorization: Bearer token expired`, `Basic Plan2`, `{"token":null}`,
	`C:\users\token\new`, `dG9rZW4=`, `ends in token=`, `the word [masked]`, `@`, `=`, `'`, `\`,
	`docker://alpine:3.18@sha256:9f86d0`, `https://example.com,2027-01-04T10:00:00Z,ann@example.com`,
}

func spell(text string) string {
	encoded, _ := json.Marshal(text)
	return string(encoded)
}

// spellings are a text as encoders write it.
func spellings(text string) []string {
	plain := spell(text)
	return []string{plain, strings.NewReplacer(`\\`, `\\`, `\"`, `\u0022`, "/", `\/`, "=", `\u003d`, "'", `\u0027`, "é", `\u00E9`).Replace(plain)}
}

func TestSecretsInText(t *testing.T) {
	m := mask.Default()
	for _, marked := range append(secretTexts, harmlessTexts...) {
		var text, want string
		for i, piece := range strings.Split(strings.ReplaceAll(marked, "›", "‹"), "‹") {
			text += piece
			want += []string{piece, mask.Text}[i%2]
		}
		assert.Equal(t, want, string(m.InText([]byte(text))))
		assert.Equal(t, want, string(m.InText([]byte(want))), "masking twice")
		assert.Equal(t, text, string(mask.Off().InText([]byte(text))))
		for i, spelled := range spellings(text) {
			stored := `{"a":["x",` + spelled + `],"b":"y"}`
			read := m.JSON([]byte(stored))
			assert.Equal(t, `{"a":["x",`+spellings(want)[i]+`],"b":"y"}`, string(read))
			assert.Equal(t, stored, string(m.Fields([]byte(stored))))
			restored, err := mask.Restore(read, []byte(stored))
			assert.NoError(t, err, text)
			assert.Equal(t, stored, string(restored))
		}
	}
}

func TestEntrySparesTheTextsThatNameRuns(t *testing.T) {
	entry := `{"node":"get ?token=a","input":{"node":"?token=a"},"error":"?token=a","childExecutionId" : "?token=a"}`
	assert.Equal(t, `{"node":"get ?token=a","input":{"node":"?token=[masked]"},"error":"?token=[masked]","childExecutionId" : "?token=a"}`,
		string(mask.Default().Entry([]byte(entry))))
}

func TestRestoreRefusesAChangedTextWithAMaskedPart(t *testing.T) {
	stored := []byte(`{"url":"https://ann:p@a/?token=t&page=2","by":{"x://u:p@a":1}}`)
	for _, edited := range []string{
		`{"url":"https://ann:[masked]@b/?token=[masked]&page=2"}`, `{"url":"https://ann:[masked]@a/?token=[masked]"}`,
		`{"copy":"https://ann:[masked]@a/?token=[masked]&page=2"}`, `{"by":{"x://u:[masked]@a":1}}`,
	} {
		_, err := mask.Restore([]byte(edited), stored)
		assert.ErrorContains(t, err, "give the", edited)
	}
}

func TestAStringReadsTheSameInJSONAsAlone(t *testing.T) {
	pieces := rapid.SliceOfN(rapid.SampledFrom([]string{
		"token", "token=", `"token":`, `\"token\":`, "=", ":", "a://u:", "@", "/", `"`, "'", `\`, " ", "&", "\n", "Bearer ", "{", "}", "1", "é",
	}), 0, 12)
	seedProperties(t)
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(pieces.Draw(t, "pieces"), "")
		for _, spelled := range spellings(text) {
			var read []string
			require.NoError(t, json.Unmarshal(mask.Default().Entry([]byte(`["a",`+spelled+`,"b"]`)), &read))
			require.Equal(t, []string{"a", string(mask.Default().InText([]byte(text))), "b"}, read)

			// Sent back unchanged, it is restored or refused, and never takes the place of the secret.
			stored := `{"a":` + spelled + `}`
			if restored, err := mask.Restore(mask.Default().JSON([]byte(stored)), []byte(stored)); err == nil {
				require.Equal(t, stored, string(restored))
			}
		}
		require.NotPanics(t, func() { mask.Default().Entry([]byte(text)) })
	})
}
