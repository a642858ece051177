package access

import (
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
)

func TestOnlyLoopbackIsServedWithoutAToken(t *testing.T) {
	for _, addr := range []string{"127.0.0.1:7450", "127.8.9.1:0", "[::1]:7450", "localhost:7450", "LocalHost:1"} {
		require.NoError(t, CheckAddress(addr, Tokens{}), addr)
	}
	for _, addr := range []string{":7450", "0.0.0.0:7450", "[::]:7450", "192.0.2.1:7450", "localhost.example:7450", "127.0.0.1.example:1"} {
		require.ErrorContains(t, CheckAddress(addr, Tokens{}), "set --token", addr)
		require.NoError(t, CheckAddress(addr, Tokens{Write: "w"}), addr)
	}
	require.ErrorContains(t, CheckAddress("7450", Tokens{}), "host:port")
}

func TestTokensThatProtectNothingAreRefused(t *testing.T) {
	for cause, tokens := range map[string]Tokens{
		"needs --token": {Read: "s3cret"},
		"must differ":   {Write: "s3cret", Read: "s3cret"},
		"line break":    {Write: "s3cret\n"},
	} {
		err := CheckAddress("127.0.0.1:1", tokens)
		require.ErrorContains(t, err, cause)
		require.NotContains(t, err.Error(), "s3cret")
	}
}

func TestASessionLastsUntilItExpiresOrItsTokenChanges(t *testing.T) {
	file, now := filepath.Join(t.TempDir(), "sessions"), time.Now()
	gate := NewGate(Tokens{Write: "full", Read: "view"}, file)
	cookie := gate.newSession(Writer, now)
	require.Equal(t, Writer, gate.roleOfSession(cookie, now))
	require.Equal(t, Reader, gate.roleOfSession(gate.newSession(Reader, now), now))
	require.Equal(t, Stranger, gate.roleOfSession(cookie, now.Add(sessionLife+time.Second)))
	require.Equal(t, Stranger, NewGate(Tokens{Write: "new"}, file).roleOfSession(cookie, now))

	other := NewGate(gate.Tokens, filepath.Join(t.TempDir(), "sessions"))
	require.Equal(t, Stranger, other.roleOfSession(cookie, now))
	require.NotEqual(t, gate.sessions.CookieName, other.sessions.CookieName)
}

func TestAnUnsetReadTokenIsNotTheEmptyToken(t *testing.T) {
	require.Equal(t, Stranger, Tokens{Write: "full"}.roleOfToken(""))
}

func TestWrongTokensAreSlowedDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		long := strings.Repeat("x", unguessableLength)
		gate := NewGate(Tokens{Write: long, Read: "view"}, "")
		check := func(from, token string) (time.Duration, error) {
			start := time.Now()
			_, err := gate.Check(&http.Request{RemoteAddr: from}, token)
			return time.Since(start), err
		}
		var answered atomic.Int32
		var guessers sync.WaitGroup
		for i := range 100 {
			guessers.Go(func() {
				if _, err := check("[2001:db8::"+strconv.Itoa(i)+"]:1", "wrong"); err == nil {
					answered.Add(1)
				}
			})
		}
		synctest.Wait()
		require.EqualValues(t, freeGuesses, answered.Load())
		_, err := check("[2001:db8::1]:1", "view")
		require.True(t, wire.HasCode(err, TooManyTries), "a short token must not be told from a wrong one by its speed")
		for from, token := range map[string]string{"[2001:db8::1]:1": long, "192.0.2.1:1": "view"} {
			waited, err := check(from, token)
			require.NoError(t, err)
			require.Zero(t, waited)
		}
		guessers.Wait()
		require.EqualValues(t, freeGuesses+longestWait/guessInterval, answered.Load())
		waited, err := check("[2001:db8::1]:1", "view")
		require.NoError(t, err)
		require.Equal(t, guessInterval, waited)
	})
}
