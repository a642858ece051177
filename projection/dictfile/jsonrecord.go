package dictfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/internal/jsonvalid"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

func (r *jsonReader) emit(object []byte, line int) error {
	result := row{line: line}
	switch text := string(object); {
	case !utf8.Valid(object):
		result.fault = fmt.Errorf("the record %w", errEncoding)
	case jsonvalid.Object(text):
		result.fault = r.fill(&result, gjson.Parse(text))
	case json.Valid(object):
		result.fault = fmt.Errorf("a record must be a JSON object, not %s", quote(text))
	default:
		result.fault = fmt.Errorf("not JSON: %w", json.Unmarshal(object, new(any)))
	}
	return r.each(result)
}

type member struct{ name, value gjson.Result }

func (r *jsonReader) fill(result *row, object gjson.Result) error {
	var members []member
	var names []string
	for name, value := range object.ForEach {
		members, names = append(members, member{name, value}), append(names, name.Str)
	}
	if len(r.options.Keys) == 0 && isChange(members, names) {
		return fillChange(result, members)
	}
	options := r.options
	if r.keys != nil {
		options.Keys = r.keys
	}
	keys, version, err := findKeyAndVersion(names, options)
	if err != nil {
		return err
	}
	if r.keys == nil {
		r.settleKeys(names, keys)
	}
	parts := make([]string, len(keys))
	for n, i := range keys {
		parts[n], err = keyText(members[i].value)
		if err != nil {
			return fmt.Errorf("field %s: %w", quote(names[i]), err)
		}
	}
	result.Key = dictschema.JoinKey(parts...)
	if version >= 0 {
		result.Version, err = parseVersion(members[version].value.String())
	}
	data := append(make([]byte, 0, len(object.Raw)), '{')
	for i, m := range members {
		part := slices.Index(keys, i)
		if part >= 0 && !r.keepsKey[part] || i == version && !r.keepsVersion || options.skips(names[i]) {
			continue
		}
		data = append(append(append(append(data, m.name.Raw...), ':'), m.value.Raw...), ',')
	}
	result.Data = append(bytes.TrimSuffix(data, []byte(",")), '}')
	return err
}

func (r *jsonReader) settleKeys(names []string, keys []int) {
	for _, i := range keys {
		r.keys = append(r.keys, names[i])
		r.keepsKey = append(r.keepsKey, r.fields.keepsKey(r.fields.column(names[i])))
	}
	r.keepsVersion = r.fields.column(r.options.Version).known
}

func isChange(members []member, names []string) (is bool) {
	for _, m := range members {
		switch m.name.Str {
		case "data":
			is = is || m.value.IsObject()
		case "delete":
			is = is || m.value.Type == gjson.True
		case "key", "version":
		default:
			return false
		}
	}
	return is && slices.Contains(names, "key")
}

func fillChange(result *row, members []member) (err error) {
	for _, m := range members {
		switch m.name.Str {
		case "key":
			result.Key, err = keyText(m.value)
		case "version":
			result.Version, err = parseVersion(m.value.String())
		case "delete":
			result.Delete = m.value.Type == gjson.True
		case "data":
			if m.value.Type != gjson.Null {
				result.Data = json.RawMessage(m.value.Raw)
			}
		}
		if err != nil {
			return err
		}
	}
	if result.Delete && result.Data != nil {
		return errors.New(`a change has "data" or "delete", not both`)
	}
	return nil
}
