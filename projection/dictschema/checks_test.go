package dictschema

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
)

func mustCompile(t *testing.T, schema string) *Schema {
	s, err := compile(schema)
	require.NoError(t, err)
	return s
}

func TestFormatIsChecked(t *testing.T) {
	s := mustCompile(t, `{"properties":{"day":{"format":"date"},"mail":{"format":"email"},"own":{"format":"isbn"},
		"since":{"type":"string","format":"date","x-localized":true},"either":{"anyOf":[{"format":"date"},{"format":"date-time"}]}}}`)
	require.NoError(t, s.Validate([]byte(`{"day":"2024-02-29","mail":"a@example.com","own":"x","since":{"en":"2024-01-01"}}`)))
	for _, day := range []string{"2024-02-31", "45355", "soon"} {
		require.EqualError(t, s.Validate(fmt.Appendf(nil, `{"day":%q}`, day)),
			fmt.Sprintf(`field "day": %q is not a valid date, such as 2024-03-31`, day))
	}
	require.ErrorContains(t, s.Validate([]byte(`{"mail":"nobody"}`)), `field "mail": "nobody" is not a valid email`)
	require.ErrorContains(t, s.Validate([]byte(`{"since":{"en":"soon"}}`)), `field "since.en"`)
	require.Equal(t, "date", s.Root.Properties["day"].Format)
	require.Empty(t, s.Root.Properties["either"].Format)
}

func TestPatternsTakeJavaScriptsEscapes(t *testing.T) {
	withPattern := func(pattern string) string { return fmt.Sprintf(`{"properties":{"a":{"pattern":%q}}}`, pattern) }
	for _, c := range []struct{ pattern, fits, fails string }{
		{`^[\u0400-\u04FF]+$`, "Мир", "Mir"},
		{`^\u{1F680}\uD83D\uDE80$`, "🚀🚀", "🚀"},
		{`^\\u0041\u0042$`, `\u0041B`, "AB"},
		{`^\p{Script=Greek}\P{gc=Lu}\cI$`, "Ωa\t", "ΩA\t"},
		{`^\x{41}\pL$`, "Aя", "A1"},
	} {
		s := mustCompile(t, withPattern(c.pattern))
		require.NoError(t, s.Validate(fmt.Appendf(nil, `{"a":%q}`, c.fits)), c.pattern)
		require.ErrorContains(t, s.Validate(fmt.Appendf(nil, `{"a":%q}`, c.fails)), "does not match pattern")
	}
	for pattern, lacking := range map[string]string{
		`^(?!XX)[A-Z]{2}$`: "lookahead", `(?=\u0400)`: "lookahead", `(?<=a)b`: "lookbehind", `(?<!a)b`: "lookbehind",
		`(a)\1`: `backreferences such as \1`, `(?<x>a)\k<x>`: "backreferences", `a{1,5000}`: "repeat counts",
	} {
		_, err := compile(withPattern(pattern))
		require.ErrorContains(t, err, "patterns are RE2, which has no "+lacking)
		require.ErrorContains(t, err, `field "properties.a.pattern"`)
	}
}

// ruleSchema is and, or and not, whose operands are rules again. branch has the operator and the operands' schema.
func ruleSchema(head, combine, branch, reference string) string {
	var branches []string
	for _, op := range []string{"and", "or", "not"} {
		branches = append(branches, fmt.Sprintf(branch, op, `{"type":"array","items":`+reference+`}`))
	}
	return fmt.Sprintf(`{%s"type":"object",%q:[%s]}`, head, combine, strings.Join(branches, ","))
}

func ruleOfDepth(depth int) []byte {
	return []byte(strings.Repeat(`{"op":"not","args":[`, depth) + `{"op":"or"}` + strings.Repeat("]}", depth))
}

func TestValidationHasABudget(t *testing.T) {
	const alternative = `{"properties":{"op":{"const":%q},"args":%s}}`
	for name, schema := range map[string]string{
		"oneOf": ruleSchema("", "oneOf", alternative, `{"$ref":"#"}`),
		"anyOf": ruleSchema("", "anyOf", alternative, `{"$ref":"#"}`),
		"a condition that leads back": `{"if":{"$ref":"#"},"properties":{"args":{"items":{"$ref":"#/$defs/rule"}}},"$defs":{"rule":` +
			ruleSchema("", "oneOf", alternative, `{"$ref":"#/$defs/rule"}`) + `}}`,
		"draft 7":     ruleSchema(`"$schema":"http://json-schema.org/draft-07/schema#",`, "oneOf", alternative, `{"$ref":"#"}`),
		"$dynamicRef": ruleSchema(`"$dynamicAnchor":"rule",`, "oneOf", alternative, `{"$dynamicRef":"#rule"}`),
		"$recursiveRef": ruleSchema(`"$schema":"https://json-schema.org/draft/2019-09/schema","$recursiveAnchor":true,`,
			"oneOf", alternative, `{"$recursiveRef":"#"}`),
		"an anchor that only the scope leads to": `{"$ref":"list","$defs":{
			"list":{"$id":"list","$dynamicRef":"#rule","$defs":{"any":{"$dynamicAnchor":"rule"}}},
			"rule":` + ruleSchema(`"$dynamicAnchor":"rule",`, "oneOf", alternative, `{"$ref":"#/$defs/rule"}`) + `}}`,
	} {
		s := mustCompile(t, schema)
		require.NoError(t, s.Validate(ruleOfDepth(5)), name)
		for _, depth := range []int{14, 20, 31} {
			err := s.Validate(ruleOfDepth(depth))
			require.ErrorContains(t, err, "more than its budget", name)
			require.True(t, wire.HasCode(err, wire.BadRequest))
		}
	}

	// What the message advises works at any depth.
	const condition = `{"if":{"properties":{"op":{"const":%q}}},"then":{"properties":{"args":%s}}}`
	s := mustCompile(t, ruleSchema("", "allOf", condition, `{"$ref":"#"}`))
	require.NoError(t, s.Validate(ruleOfDepth(31)))
}

func TestASchemaThatDoublesWithoutAnyDataHasABudgetToo(t *testing.T) {
	var defs strings.Builder
	for i := range 40 {
		fmt.Fprintf(&defs, `"%d":{"allOf":[{"$ref":"#/$defs/%d"},{"$ref":"#/$defs/%[2]d"}]},`, i, i+1)
	}
	s := mustCompile(t, `{"$ref":"#/$defs/0","$defs":{`+defs.String()+`"40":{"type":"object"}}}`)
	require.ErrorContains(t, s.Validate([]byte(`{}`)), "more than its budget")
	require.ErrorContains(t, mustCompile(t, `{"allOf":[{"$ref":"#"}]}`).Validate([]byte(`{}`)), "cycle")
}

func TestLargePlainRecordsFitTheBudget(t *testing.T) {
	codes := make([]string, 7000)
	for i := range codes {
		codes[i] = fmt.Sprintf(`{"const":%d}`, i)
	}
	s := mustCompile(t, `{"properties":{"codes":{"items":{"oneOf":[`+strings.Join(codes, ",")+`]}},
		"points":{"items":{"type":"integer"}},"text":{"type":"string","pattern":"^x+$"},"tree":{"items":{"$ref":"#"}}}}`)
	for _, record := range []string{
		`{"codes":[1,2,3,6999]}`,
		`{"points":[` + strings.Repeat("1,", 400_000) + `1]}`,
		`{"text":"` + strings.Repeat("x", 1<<20) + `"}`,
		strings.Repeat(`{"tree":[{},{},`, 31) + "{}" + strings.Repeat("]}", 31),
	} {
		require.NoError(t, s.Validate([]byte(record)))
	}
}

func TestKeys(t *testing.T) {
	for value, want := range map[string]string{`7.0`: "7", `7`: "7", `"7.0"`: "7.0", `7.50`: "7.50", `null`: "", `[7]`: ""} {
		require.Equal(t, want, KeyOf(gjson.Parse(value)), value)
	}
	require.Equal(t, "a:b", JoinKey("a:b"))
	require.Equal(t, "US:CA", JoinKey("US", "CA"))
	require.Equal(t, []string{`a\:b:c`, `a:b\:c`, `a\\:b\:c`}, []string{JoinKey("a:b", "c"), JoinKey("a", "b:c"), JoinKey(`a\`, "b:c")})
}

func TestSplitLocale(t *testing.T) {
	for column, want := range map[string]string{
		"name_ru": "name ru", "full_name_pt_br": "full_name pt-BR", "name_br": "name br", "parent_id": " ", "ru": " ",
	} {
		field, tag, _ := SplitLocale(column, []string{"ru", "br", "pt-BR"})
		require.Equal(t, want, field+" "+tag)
	}
}
