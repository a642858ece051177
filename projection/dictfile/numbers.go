package dictfile

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/rp-dag/rp-dag/internal/yamlfile"
)

// A numberReader respells numbers as JSON does, and keeps their digits.
type numberReader struct {
	// decimal is the mark that the user named, or zero.
	decimal rune
	// commaLikely makes 1.234 as doubtful as 1,234 always is. Semicolons between cells and earlier
	// decimal commas set it.
	commaLikely bool
}

var (
	numberMarks = strings.NewReplacer("\u2212", "-", "\u00a0", " ", "\u202f", " ", "\u2009", " ", "'", " ", "’", " ")
	withPoint   = numberPattern(`\.`, `,`)
	withComma   = numberPattern(`,`, `\.`)
)

// numberPattern captures the sign, the whole part, the fraction and the exponent. Groups are of
// three digits, or of two as in India.
func numberPattern(decimal, group string) *regexp.Regexp {
	whole := fmt.Sprintf(`\d*|[1-9]\d{0,2}(?:(?:%[1]s\d{3})+|(?: \d{3})+)|[1-9]\d?(?:%[1]s\d\d)+%[1]s\d{3}`, group)
	return regexp.MustCompile(`^([-+]?)(` + whole + `)(?:` + decimal + `(\d*))?([eE][-+]?\d+)?$`)
}

func (r *numberReader) read(text string) (string, error) {
	if yamlfile.IsNumber(text) && (!r.commaLikely && r.decimal != ',' || !strings.Contains(text, ".")) {
		return text, nil
	}
	plain := numberMarks.Replace(text)
	point, comma := respell(withPoint, plain), respell(withComma, plain)
	switch {
	case r.decimal == '.':
		comma = ""
	case r.decimal == ',':
		point = ""
	case !r.commaLikely && point != "" && !strings.Contains(text, ","):
		comma = ""
	}
	switch {
	case point == "" && comma == "" && r.decimal != 0:
		return "", fmt.Errorf("%s is not a number with the decimal mark %q", quote(text), string(r.decimal))
	case point == "" && comma == "":
		return "", fmt.Errorf("%s is not a number", quote(text))
	case point == "":
		r.commaLikely = true
		return comma, nil
	case comma == "" || comma == point:
		return point, nil
	}
	return "", fmt.Errorf("%s is %s with --decimal . and %s with --decimal , so say which", quote(text), point, comma)
}

// respell returns "" if the text is no such number.
func respell(pattern *regexp.Regexp, text string) string {
	match := pattern.FindStringSubmatch(text)
	if match == nil || match[2] == "" && match[3] == "" {
		return ""
	}
	whole := strings.TrimLeft(groupMarks.Replace(match[2]), "0")
	if whole == "" {
		whole = "0"
	}
	if match[3] != "" {
		whole += "." + match[3]
	}
	return strings.TrimPrefix(match[1], "+") + whole + match[4]
}

var groupMarks = strings.NewReplacer(",", "", ".", "", " ", "")
