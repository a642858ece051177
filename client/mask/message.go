package mask

import (
	"regexp"
	"slices"
	"strings"
)

// aboutField finds the path in a message such as `field "db.password": "abc" is too short`.
var aboutField = regexp.MustCompile(`field "([^"]*)": `)

// Message masks the text of a refusal, which may quote JSON, or name a field and then quote its value.
func (m *Masker) Message(text string) string {
	for _, at := range aboutField.FindAllStringSubmatchIndex(text, -1) {
		if slices.ContainsFunc(strings.Split(text[at[2]:at[3]], "."), m.Hides) {
			return string(m.InText(m.Fields([]byte(text[:at[0]])))) + text[at[0]:at[1]] + Text + " is refused"
		}
	}
	return string(m.InText(m.Fields([]byte(text))))
}
