package tally

import (
	"encoding/base32"
	"fmt"
	"math/rand/v2"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestErrorPattern(t *testing.T) {
	for text, want := range map[string]string{
		"card declined for order 42":                              "card declined for order <*>",
		"dial tcp 10.0.3.17:5432: connect: connection refused":    "dial tcp <*>: connect: connection refused",
		"timed out after 1m30.5s (limit 250ms)":                   "timed out after <*> (limit <*>)",
		"expired at 2026-08-29T14:00:00.123+02:00, sorry":         "expired at <*>, sorry",
		"balance -1,204.50 is too low":                            "balance <*> is too low",
		"rows [3, 17, 4000] are bad":                              "rows [<*>] are bad",
		"no mailbox <Ada.L+shop@example.co.uk>.":                  "no mailbox <<*>>.",
		"write to ada@example.com.":                               "write to <*>.",
		"cannot load @scope/pkg@latest":                           "cannot load @scope/pkg@latest",
		"No such customer: 'cus_NffrFeUfNVq'":                     "No such customer: 'cus_<*>'",
		"token V1StGXR8_Z5jdHi6B-myT is stale":                    "token <*> is stale",
		"GET /orders/order-981/lines?page=2 gave 503":             "GET /orders/order-<*>/lines?page=<*> gave <*>",
		"S3 refused: x509 chain is not utf8":                      "S3 refused: x509 chain is not utf8",
		"getUserByIdOrThrow: ECONNREFUSED in toISOString":         "getUserByIdOrThrow: ECONNREFUSED in toISOString",
		"TypeError: x is null\n    at charge (pay.js:12:7)\r\n\t": "TypeError: x is null at charge (pay.js:<*>)",
		"注文12345が見つかりません":                                         "注文<*>が見つかりません",
		"run alpha-bravo was cut off":                             "run <*> was cut off",
		`column "cafe" is a bad face`:                             `column "cafe" is a bad face`,
		"":                                                        "",
	} {
		assert.Equal(t, want, errorPattern(text, "alpha-bravo"))
	}
}

func TestNodePatternKeepsNumberedSteps(t *testing.T) {
	for name, want := range map[string]string{
		"step1": "step1", "charge:100042": "charge:<*>", "item[7]": "item[<*>]", "shard-3": "shard-<*>", "user12345": "<*>",
	} {
		assert.Equal(t, want, nodePattern(name, "run"))
	}
}

func TestRandomIDsOfOneKindHaveOnePattern(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		a, b := random.Uint64(), random.Uint64()
		uuid := fmt.Sprintf("%08x-%04x-4%03x-%04x-%012x", a>>32, a>>16&0xffff, a&0xfff, b>>48, b<<16>>16)
		ulid := "01" + base32.StdEncoding.EncodeToString(fmt.Append(nil, b))[:24]
		for _, id := range []string{uuid, ulid, fmt.Sprintf("%016x", a), fmt.Sprintf("%08X", b>>32), fmt.Sprint(int64(a))} {
			require.Equal(t, "job <*> is gone", errorPattern("job "+id+" is gone", ""), id)
		}
	}
}

func FuzzPattern(f *testing.F) {
	f.Add("a@b.c -1, 2 @@ _AbCdEfGh \xff")
	f.Fuzz(func(t *testing.T, text string) {
		got := errorPattern(text, "")
		require.True(t, utf8.ValidString(got))
		require.LessOrEqual(t, len(got), 3*len(text))
	})
}

func TestOnlyTheTopOfAStackPartsGroups(t *testing.T) {
	text := "Error: no carrier\n    at book (shop.js)\n    at async main (shop.js)\nCaused by: Timeout\n\tat B.call\n\tat A.run\nat noon"
	require.Equal(t, "Error: no carrier at book (shop.js) Caused by: Timeout at B.call at noon", errorPattern(text, ""))
}
