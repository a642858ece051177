package dictschema

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
	"unsafe"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"github.com/tidwall/gjson"
	"github.com/tidwall/pretty"
	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Limits that keep the time to check a value in proportion to its size.
const (
	maxDepth          = 64
	maxNumberBytes    = 1000
	maxExponentDigits = 4
)

var english = message.NewPrinter(language.English)

// Validate checks a record. Its error is a bad_request that names the field at fault.
func (s *Schema) Validate(data []byte) error {
	if !gjson.ValidBytes(data) {
		return wire.Errorf(wire.BadRequest, "data is not valid JSON")
	}
	_, err := s.Accept(unsafe.String(unsafe.SliceData(data), len(data)))
	return err
}

// Accept is Validate for text that is known to be JSON. It returns the record as it is stored,
// without white space.
func (s *Schema) Accept(data string) (string, error) {
	var d decoder
	record, err := d.object(data)
	if err != nil {
		return "", wire.Errorf(wire.BadRequest, "data: %v", err)
	}
	if s.validator != nil {
		if err := s.budget.check(record, d.values, d.compactSize); err != nil {
			return "", err
		}
		if err := s.validator.Validate(record); err != nil {
			return "", wire.Errorf(wire.BadRequest, "%s", explainInvalid(err))
		}
	}
	if d.compactSize == len(data) {
		return data, nil
	}
	return string(pretty.Ugly([]byte(data))), nil
}

// decodeObject returns a JSON object without white space, and as the validator takes it.
func decodeObject(source []byte) (compact []byte, object any, err error) {
	if !json.Valid(source) {
		return nil, nil, errors.New("invalid JSON")
	}
	object, err = new(decoder).object(string(source))
	return pretty.Ugly(source), object, err
}

// A decoder builds the validator's values. Unlike encoding/json it copies no text, and refuses a
// repeated name, on whose value readers would disagree.
type decoder struct {
	compactSize int
	values      int
	path        []string
	err         error
}

func (d *decoder) object(text string) (any, error) {
	parsed := gjson.Parse(text)
	if !parsed.IsObject() {
		return nil, errors.New("must be a JSON object")
	}
	if !utf8.ValidString(text) {
		return nil, errors.New("is not valid UTF-8")
	}
	value := d.value(parsed, 0)
	if d.err != nil && len(d.path) > 0 {
		slices.Reverse(d.path)
		return nil, fmt.Errorf("field %q: %w", wire.Clip(strings.Join(d.path, "."), 200), d.err)
	}
	return value, d.err
}

func (d *decoder) value(v gjson.Result, depth int) any {
	d.values++
	if v.Type != gjson.JSON {
		d.compactSize += len(v.Raw)
		return d.scalar(v)
	}
	if depth >= maxDepth {
		d.err = fmt.Errorf("nested more than %d deep", maxDepth)
		return nil
	}
	if v.IsArray() {
		items := []any{}
		v.ForEach(func(_, item gjson.Result) bool {
			items = append(items, d.value(item, depth+1))
			return d.err == nil
		})
		d.compactSize += 1 + max(1, len(items))
		return items
	}
	members := map[string]any{}
	v.ForEach(func(name, member gjson.Result) bool {
		before := len(members)
		members[name.Str] = d.value(member, depth+1)
		d.compactSize += len(name.Raw) + 1
		if len(members) == before && d.err == nil {
			d.err = errors.New("appears twice")
		}
		if d.err != nil {
			d.path = append(d.path, name.Str)
		}
		return d.err == nil
	})
	d.compactSize += 1 + max(1, len(members))
	return members
}

func (d *decoder) scalar(v gjson.Result) any {
	switch v.Type {
	case gjson.String:
		return v.Str
	case gjson.Number:
		e := strings.IndexAny(v.Raw, "eE")
		if len(v.Raw) > maxNumberBytes || e >= 0 && len(strings.TrimLeft(v.Raw[e+1:], "+-0")) > maxExponentDigits {
			d.err = fmt.Errorf("a number may have %d digits, and its exponent %d", maxNumberBytes, maxExponentDigits)
		}
		return json.Number(v.Raw)
	default:
		return v.Value()
	}
}

// explainInvalid names one fault. Of several it is always the same one, so a replay gives the same outcome.
func explainInvalid(err error) string {
	fault, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return err.Error()
	}
	fault = deepest(fault)
	path, text := fault.InstanceLocation, ""
	switch k := fault.ErrorKind.(type) {
	case *kind.Required:
		path, text = append(slices.Clip(path), k.Missing[0]), "is required"
	case *kind.AdditionalProperties:
		path, text = append(slices.Clip(path), slices.Min(k.Properties)), "is not in the schema"
	case *kind.Format:
		text = explainFormat(k)
	default:
		text = k.LocalizedString(english)
	}
	if len(path) == 0 {
		return text
	}
	return fmt.Sprintf("field %q: %s", strings.Join(path, "."), text)
}

var formatExamples = map[string]string{"date": "2024-03-31", "date-time": "2024-03-31T14:30:00Z", "time": "14:30:00Z"}

func explainFormat(fault *kind.Format) string {
	value, _ := fault.Got.(string)
	text := fmt.Sprintf("%q is not a valid %s", wire.Clip(value, 80), fault.Want)
	if example := formatExamples[fault.Want]; example != "" {
		return text + ", such as " + example
	}
	return fmt.Sprintf("%s: %v", text, fault.Err)
}

func deepest(fault *jsonschema.ValidationError) *jsonschema.ValidationError {
	if len(fault.Causes) == 0 {
		return fault
	}
	leaves := make([]*jsonschema.ValidationError, len(fault.Causes))
	for i, cause := range fault.Causes {
		leaves[i] = deepest(cause)
	}
	return slices.MinFunc(leaves, func(a, b *jsonschema.ValidationError) int {
		return cmp.Or(len(b.InstanceLocation)-len(a.InstanceLocation), slices.Compare(a.InstanceLocation, b.InstanceLocation))
	})
}

// acceptLocales lets each localized field directly below f fit its schema locale by locale.
func acceptLocales(f *Field, parts []*jsonschema.Schema, blank *jsonschema.Schema) {
	wrap := func(s *jsonschema.Schema) *jsonschema.Schema {
		if len(s.Extensions) > 0 {
			return s
		}
		wrapper := *blank
		wrapper.Extensions = []jsonschema.SchemaExt{localized{s}}
		return &wrapper
	}
	for _, s := range parts {
		for name, property := range s.Properties {
			if f.Properties[name].Localized {
				s.Properties[name] = wrap(property)
			}
		}
		switch each := itemsOf(s); {
		case each == nil || !f.Items.Localized:
		case each == s.Items2020:
			s.Items2020 = wrap(each)
		default:
			s.Items = wrap(each)
		}
	}
}

// localized accepts a value that fits as a whole, or an object whose every value fits or is null.
type localized struct{ schema *jsonschema.Schema }

func (l localized) Validate(ctx *jsonschema.ValidatorContext, v any) {
	byLocale, isObject := v.(map[string]any)
	var whole error
	// An object cannot fit as a whole if the schema wants another type. Skip that try: building its
	// error would cost more than the rest of the check.
	if !isObject || l.schema.Types == nil || slices.Contains(l.schema.Types.ToStrings(), "object") {
		whole = ctx.Validate(l.schema, v, nil)
		if whole == nil {
			return
		}
	}
	if !isObject || whole != nil && len(byLocale) == 0 {
		ctx.AddErr(whole)
		return
	}
	for locale, value := range byLocale {
		if value == nil {
			continue
		}
		if err := ctx.Validate(l.schema, value, []string{locale}); err != nil {
			if _, nested := value.(map[string]any); whole != nil && !nested && l.schema.Types != nil {
				err = whole
			}
			ctx.AddErr(err)
		}
	}
}
