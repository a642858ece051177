package access

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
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
	tokens, now := Tokens{Write: "full", Read: "view"}, time.Now()
	session := newSession("full", now)
	require.Equal(t, Writer, tokens.roleOfSession(session, now))
	require.Equal(t, Reader, tokens.roleOfSession(newSession("view", now), now))

	late := now.Add(sessionLife + time.Second)
	require.Equal(t, Stranger, tokens.roleOfSession(session, late))
	_, signature, _ := strings.Cut(session, ".")
	require.Equal(t, Stranger, tokens.roleOfSession(strconv.FormatInt(late.Unix(), 10)+"."+signature, late))
	require.Equal(t, Stranger, Tokens{Write: "new"}.roleOfSession(session, now))
}

func TestAnUnsetReadTokenIsNotTheEmptyToken(t *testing.T) {
	tokens := Tokens{Write: "full"}
	require.Equal(t, Stranger, tokens.roleOfToken(""))
	require.Equal(t, Stranger, tokens.roleOfSession(newSession("", time.Now()), time.Now()))
}
