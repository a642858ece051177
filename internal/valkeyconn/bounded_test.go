package valkeyconn

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A scriptedConn gives out its text so many bytes at a time.
type scriptedConn struct {
	net.Conn
	text *strings.Reader
	step int
}

func (c scriptedConn) Read(p []byte) (int, error) { return c.text.Read(p[:min(len(p), c.step)]) }

func TestAReplyIsRefusedAtTheLengthThatIsTooMuch(t *testing.T) {
	bulk := func(text string) string { return fmt.Sprintf("$%d\r\n%s\r\n", len(text), text) }
	const lookalike = "\r\n$999999999\r\n*1\r\n"
	full := "*5\r\n" + bulk(lookalike) + "_\r\n$-1\r\n" + bulk("") + bulk(strings.Repeat("7", ReplyBytes-len(lookalike)))
	allowed := "+OK\r\n:-999999999\r\n" + full + "-ERR 999999999\r\n" + full
	for _, step := range []int{1, 7, 4096, 1 << 20} {
		read := func(text string) (int64, error) {
			return io.Copy(io.Discard, &boundedConn{Conn: scriptedConn{text: strings.NewReader(text), step: step}})
		}
		n, err := read(allowed)
		require.NoError(t, err)
		require.EqualValues(t, len(allowed), n)

		n, err = read(full + bulk("x"))
		require.ErrorIs(t, err, ErrReplyTooLarge)
		require.Less(t, int(n), len(full+"$1\r\n"))
	}
}
