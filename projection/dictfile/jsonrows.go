package dictfile

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/internal/jsonvalid"
)

var (
	// jsonStart tells JSON from a table whose title is in brackets.
	jsonStart = regexp.MustCompile(`^(\{|\[\s*([\[{\]"]|$))`)
	// jsonBelowText matches JSON under a comment or a title.
	jsonBelowText = regexp.MustCompile(`\n(\[\s*)?\{\s*"`)
	// jsonLines matches a first line that closes its object, or a second that opens another.
	jsonLines = regexp.MustCompile(`^\s*\{(.*\}[ \t\r,]*\n|.*\n\{)`)
	// listNames are what APIs call the list inside their reply.
	listNames = []string{"items", "records", "changes", "rows", "data", "results"}
)

// A jsonReader takes each object as a change, such as {"key":…,"data":…}, or as a bare record.
type jsonReader struct {
	fields  *shape
	options ReadOptions
	each    func(row) error
	// key is the field that holds the key, as the first record with one decides.
	key string
	// keepsKey and keepsVersion say that those fields stay in the record.
	keepsKey, keepsVersion bool
}

func readJSON(text *bufio.Reader, head []byte, fields *shape, options ReadOptions, each func(row) error) error {
	r := &jsonReader{fields: fields, options: options, each: each}
	list := r.listName(head)
	if list == "" && jsonLines.Match(head) {
		return r.readLines(text)
	}
	t := &rawText{source: text}
	decoder := json.NewDecoder(t)
	err := r.readValues(decoder, t, list, bytes.TrimSpace(head)[0] == '[')
	_, isSyntax := errors.AsType[*json.SyntaxError](err)
	if !isSyntax && !errors.Is(err, io.ErrUnexpectedEOF) && !errors.Is(err, io.EOF) && !errors.Is(err, errRowTooLarge) {
		return err
	}
	if !isSyntax && !errors.Is(err, errRowTooLarge) {
		err = errors.New("the file ends too early")
	}
	t.advance(decoder.InputOffset())
	t.advance(t.offset + int64(len(t.kept)-len(bytes.TrimLeft(t.kept, " \t\r\n,"))))
	return badFile("from line %d on, this is not JSON: %v", t.lines+1, err)
}

// listName returns the member that holds the records, if the file is an object around a list.
func (r *jsonReader) listName(head []byte) (list string) {
	var names []string
	if first := gjson.ParseBytes(head); first.IsObject() {
		for name, value := range first.ForEach {
			names = append(names, name.Str)
			if value.IsArray() && (slices.Contains(listNames, name.Str) || name.Str == r.fields.Definition.Name) && list == "" {
				list = name.Str
			}
		}
	}
	if len(keyCandidates(names, r.options.Key)) > 0 {
		return ""
	}
	return list
}

// readLines reads JSON Lines. A broken line fails alone, and the lines below it are still read.
func (r *jsonReader) readLines(text io.Reader) error {
	lines := bufio.NewScanner(text)
	lines.Buffer(nil, maxRowBytes)
	line := 1
	for ; lines.Scan(); line++ {
		if object := bytes.TrimSuffix(bytes.TrimSpace(lines.Bytes()), []byte(",")); len(object) > 0 {
			if err := r.emit(object, line); err != nil {
				return err
			}
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return badFile("line %d: %v", line, errRowTooLarge)
	}
	return lines.Err()
}

// readValues reads an array, an object around the named list, or objects that follow each other.
func (r *jsonReader) readValues(decoder *json.Decoder, t *rawText, list string, isArray bool) (err error) {
	members := func() error {
		for decoder.More() {
			var object json.RawMessage
			if err := decoder.Decode(&object); err != nil {
				return err
			}
			t.advance(decoder.InputOffset())
			if err := r.emit(object, t.lines+1-bytes.Count(object, []byte("\n"))); err != nil {
				return err
			}
		}
		return nil
	}
	switch {
	case isArray:
		err = within(decoder, members)
	case list != "":
		err = within(decoder, func() error { return atMember(decoder, list, members) })
	default:
		err = members()
	}
	if err != nil {
		return err
	}
	_, err = decoder.Token()
	if errors.Is(err, io.EOF) {
		return nil
	}
	if err == nil {
		t.advance(decoder.InputOffset())
		return badFile("line %d: more follows the list of records", t.lines+1)
	}
	return err
}

// within calls read between a pair of brackets.
func within(decoder *json.Decoder, read func() error) error {
	if _, err := decoder.Token(); err != nil {
		return err
	}
	if err := read(); err != nil {
		return err
	}
	_, err := decoder.Token()
	return err
}

// atMember calls read within one member of an object, and passes over the others.
func atMember(decoder *json.Decoder, wanted string, read func() error) error {
	for decoder.More() {
		name, err := decoder.Token()
		if err == nil && name == wanted {
			err = within(decoder, read)
		} else if err == nil {
			err = decoder.Decode(new(json.RawMessage))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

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
	if r.options.Key == "" && isChange(members, names) {
		return fillChange(result, members)
	}
	options := r.options
	if r.key != "" {
		options.Key = r.key
	}
	key, version, err := findKeyAndVersion(names, options)
	if err != nil {
		return err
	}
	if r.key == "" {
		r.key, r.keepsKey = names[key], r.fields.keepsKey(r.fields.column(names[key]))
		r.keepsVersion = r.fields.column(options.Version).known
	}
	result.Key, err = keyText(members[key].value)
	if err != nil {
		return fmt.Errorf("field %s: %w", quote(r.key), err)
	}
	if version >= 0 {
		result.Version, err = parseVersion(members[version].value.String())
	}
	data := append(make([]byte, 0, len(object.Raw)), '{')
	for i, m := range members {
		if i == key && !r.keepsKey || i == version && !r.keepsVersion || options.skips(names[i]) {
			continue
		}
		data = append(append(append(append(data, m.name.Raw...), ':'), m.value.Raw...), ',')
	}
	result.Data = append(bytes.TrimSuffix(data, []byte(",")), '}')
	return err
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

func keyText(value gjson.Result) (string, error) {
	switch value.Type {
	case gjson.String:
		return value.Str, nil
	case gjson.Number:
		return value.Raw, nil
	}
	return "", fmt.Errorf("the key must be text or a number, not %s", quote(value.Raw))
}
