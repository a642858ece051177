package wire

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// A Code tells the caller what to do about an error.
type Code string

// The codes are the same over NATS and HTTP.
const (
	BadRequest  Code = "bad_request"
	NotFound    Code = "not_found"
	Conflict    Code = "conflict"
	TooLarge    Code = "too_large"
	Unavailable Code = "unavailable"
	Internal    Code = "internal"
)

// Error is why a query or a command failed.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// ErrorReply is the body of a failed query.
type ErrorReply struct {
	Error *Error `json:"error"`
}

// Errorf builds an Error. Its message is cut short, since it may quote input of any size.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: Clip(fmt.Sprintf(format, args...), 1024)}
}

// AsError returns the Error inside err. Without one, a cancelled or late call is unavailable and
// anything else is internal.
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return Errorf(Unavailable, "%v", err)
	}
	return Errorf(Internal, "%v", err)
}

// HasCode reports whether err holds an Error with this code.
func HasCode(err error, code Code) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Code == code
}

// Clip cuts s to n bytes and an ellipsis, never inside a character.
func Clip(s string, n int) string {
	if len(s) <= n {
		return s
	}
	return strings.ToValidUTF8(s[:n], "") + "…"
}

// ClipMiddle cuts s to n bytes and an ellipsis, and keeps both its ends: the cause of an error may be at either.
func ClipMiddle(s string, n int) string {
	if len(s) <= n {
		return s
	}
	return Clip(s, n/2) + strings.ToValidUTF8(s[len(s)-n/2:], "")
}

// ClipStacks keeps only so many frames of each stack in an error. JavaScript and Java indent a frame, and begin it with "at".
func ClipStacks(text string, frames int) string {
	if !strings.Contains(text, "\n") {
		return text
	}
	var kept []string
	depth := 0
	for i, line := range strings.Split(text, "\n") {
		unindented := strings.TrimLeft(line, " \t")
		depth++
		if i == 0 || unindented == line || !strings.HasPrefix(unindented, "at ") {
			depth = 0
		}
		if depth <= frames {
			kept = append(kept, line)
		}
	}
	return strings.Join(kept, "\n")
}
