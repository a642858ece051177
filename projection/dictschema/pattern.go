package dictschema

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// A translatedPattern runs as RE2, and shows itself in messages as the schema spelled it.
type translatedPattern struct {
	*regexp.Regexp
	source string
}

func (p translatedPattern) String() string { return p.source }

// compilePattern takes RE2, and the escapes that JavaScript spells otherwise. RE2 matches in time
// that is linear in the text, so no pattern can hold up the worker.
func compilePattern(source string) (jsonschema.Regexp, error) {
	if compiled, err := regexp.Compile(source); err == nil {
		return compiled, nil
	}
	compiled, err := regexp.Compile(escapes.ReplaceAllStringFunc(source, translateEscape))
	if err != nil {
		return nil, explainPattern(err)
	}
	return translatedPattern{compiled, source}, nil
}

// escapes matches every escape, so that the second backslash of \\ starts none.
var escapes = regexp.MustCompile(`(?s)\\(?:` +
	`u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}|u[[:xdigit:]]{4}|u\{[[:xdigit:]]+\}|` +
	`c[A-Za-z]|[pP]\{(?:Script|sc|General_Category|gc)=|.)`)

func translateEscape(escape string) string {
	unit := func(digits string) rune {
		n, _ := strconv.ParseUint(digits, 16, 16)
		return rune(n)
	}
	switch letter, rest := escape[1], escape[2:]; {
	case rest == "":
		return escape
	case letter == 'u' && rest[0] == '{':
		return `\x` + rest
	case letter == 'u' && len(rest) == 4:
		return `\x{` + rest + `}`
	case letter == 'u':
		return fmt.Sprintf(`\x{%X}`, utf16.DecodeRune(unit(rest[:4]), unit(rest[6:])))
	case letter == 'c':
		return fmt.Sprintf(`\x{%X}`, rest[0]%32)
	case letter == 'p' || letter == 'P':
		return escape[:len(`\p{`)]
	}
	return escape
}

func explainPattern(err error) error {
	fault, ok := errors.AsType[*syntax.Error](err)
	if !ok {
		return err
	}
	starts := func(prefix string) bool { return strings.HasPrefix(fault.Expr, prefix) }
	var lacking string
	switch {
	case starts("(?="), starts("(?!"):
		lacking = `lookahead; use "allOf" or "not" with a second pattern`
	case starts("(?<="), starts("(?<!"):
		lacking = `lookbehind; use "allOf" or "not" with a second pattern`
	case fault.Code == syntax.ErrInvalidEscape && strings.ContainsAny(fault.Expr, "123456789k"):
		lacking = "backreferences such as " + fault.Expr
	case fault.Code == syntax.ErrInvalidRepeatSize:
		lacking = `repeat counts that are out of order or above 1000; use "maxLength"`
	default:
		return err
	}
	return fmt.Errorf("patterns are RE2, which has no %s", lacking)
}
