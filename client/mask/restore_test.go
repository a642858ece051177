package mask_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/mask"
	"github.com/rp-dag/rp-dag/client/wire"
)

const storedHooks = `{"token":{"v":1},"db":{"password":"p"},"hooks":[{"url":"a","secret":"A"},{"url":"b","secret":"B"}]}`

func TestRestorePutsBackWhatStillReadsMasked(t *testing.T) {
	for name, c := range map[string]struct{ edited, want string }{
		"untouched":       {string(mask.Default().JSON([]byte(storedHooks))), storedHooks},
		"new and removed": {`{ "n":1e3, "db":{"password":"new"}, "token":"[masked]" }`, `{ "n":1e3, "db":{"password":"new"}, "token":{"v":1} }`},
		"escaped":         {`{"db":{"password":"\u005bmasked\u005D"}}`, `{"db":{"password":"p"}}`},
		"no field":        {`{"words":["[masked]"]}`, `{"words":["[masked]"]}`},
		"swapped": {
			`{"hooks":[{"url":"b","secret":"[masked]"},{"secret":"[masked]","url":"a"}]}`,
			`{"hooks":[{"url":"b","secret":"B"},{"secret":"A","url":"a"}]}`,
		},
		"first removed": {`{"hooks":[{"url":"b","secret":"[masked]"}]}`, `{"hooks":[{"url":"b","secret":"B"}]}`},
		"one changed": {
			`{"hooks":[{"url":"a2","secret":"[masked]"},{"url":"b","secret":"[masked]"}]}`,
			`{"hooks":[{"url":"a2","secret":"A"},{"url":"b","secret":"B"}]}`,
		},
	} {
		restored, err := mask.Restore([]byte(c.edited), []byte(storedHooks))
		require.NoError(t, err, name)
		assert.Equal(t, c.want, string(restored), name)
	}
}

func TestRestoreRefusesToGuess(t *testing.T) {
	for edited, field := range map[string]string{
		`{"db":{"passwd":"[masked]"}}`:                                                "db.passwd",
		`{"hooks":{"":{"secret":"[masked]"}}}`:                                        "hooks..secret",
		`{"hooks":[{"url":"b2","secret":"[masked]"}]}`:                                "hooks[0].secret",
		`{"hooks":[{"url":"b","secret":"[masked]"},{"url":"c","secret":"[masked]"}]}`: "hooks[1].secret",
	} {
		_, err := mask.Restore([]byte(edited), []byte(storedHooks))
		assert.True(t, wire.HasCode(err, wire.BadRequest), edited)
		assert.ErrorContains(t, err, field+` is "[masked]"`)
	}
	_, err := mask.Restore([]byte(`{"token":"[masked]"}`), nil)
	assert.ErrorContains(t, err, "give the real value")
}
