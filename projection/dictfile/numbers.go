package dictfile

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/internal/yamlfile"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

// A numberReader respells numbers as JSON does, and keeps their digits.
type numberReader struct {
	// decimal is the mark that the user named, or zero.
	decimal rune
	// commaLikely makes 1.234 as doubtful as 1,234 always is. Semicolons between cells set it,
	// and so does a decimal comma in another cell.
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

// readInteger doubts 12.000, which is twelve thousand to half the world. It drops other fractions of
// zeros: data frames write 1998.0, which a reader's integer type would refuse.
func (r *numberReader) readInteger(text string) (string, error) {
	number, err := r.read(text, true)
	return dictschema.KeyOf(gjson.Result{Type: gjson.Number, Raw: number}), err
}

// read takes a point before three digits for a decimal mark, unless doubtPoint or the file says otherwise.
func (r *numberReader) read(text string, doubtPoint bool) (string, error) {
	doubtPoint = doubtPoint || r.commaLikely
	if yamlfile.IsNumber(text) && (!doubtPoint && r.decimal != ',' || !strings.Contains(text, ".")) {
		return text, nil
	}
	plain := numberMarks.Replace(text)
	point, comma := respell(withPoint, plain), respell(withComma, plain)
	switch {
	case r.decimal == '.':
		comma = ""
	case r.decimal == ',':
		point = ""
	case !doubtPoint && point != "" && !strings.Contains(text, ","):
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
