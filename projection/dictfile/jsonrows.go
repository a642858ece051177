package dictfile

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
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
	// keys are the fields that hold the key, as the first record with one decides.
	keys []string
	// keepsKey and keepsVersion say that those fields stay in the record.
	keepsKey     []bool
	keepsVersion bool
	// tookOnlyMember says that the array was chosen as the only member that the head of the file shows.
	tookOnlyMember bool
}

func readJSON(text *bufio.Reader, head []byte, fields *shape, options ReadOptions, each func(row) error) error {
	r := &jsonReader{fields: fields, options: options, each: each}
	path, err := r.findRecords(bytes.TrimSpace(head))
	if err != nil {
		return err
	}
	if path == nil && jsonLines.Match(head) {
		return r.readLines(text)
	}
	raw := &rawText{source: text}
	stream := &jsonStream{jsonReader: r, decoder: json.NewDecoder(raw), raw: raw}
	err = stream.read(path)
	_, isSyntax := errors.AsType[*json.SyntaxError](err)
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		err = errors.New("the file ends too early")
	} else if !isSyntax && !errors.Is(err, errRowTooLarge) {
		return err
	}
	line := stream.line()
	gap := raw.kept[:len(raw.kept)-len(bytes.TrimLeft(raw.kept, " \t\r\n,"))]
	return badFile("from line %d on, this is not JSON: %v", line+bytes.Count(gap, []byte("\n")), err)
}

// findRecords returns the path of the array of records, or nil if the file's objects are the records.
func (r *jsonReader) findRecords(head []byte) ([]string, error) {
	if path := strings.TrimLeft(r.options.Path, "$."); path != "" {
		return strings.Split(path, "."), nil
	}
	if head[0] == '[' {
		return []string{}, nil
	}
	var names, arrays []string
	first := gjson.GetBytes(head, "..0")
	for name, value := range first.ForEach {
		names = append(names, name.Str)
		if value.IsArray() {
			arrays = append(arrays, name.Str)
		}
	}
	known := slices.IndexFunc(arrays, func(name string) bool {
		return slices.Contains(listNames, name) || name == r.fields.Definition.Name
	})
	switch {
	case len(keyCandidates(names, r.options.Keys)) > 0:
		return nil, nil
	case known >= 0:
		return arrays[known : known+1], nil
	case len(first.Raw) < len(head):
		return nil, nil
	case len(names) == 1 && len(arrays) == 1:
		r.tookOnlyMember = true
		return arrays, nil
	}
	if paths := arraysOfObjects(first, "", maxPathDepth); len(paths) > 0 {
		return nil, badFile("say where the records are with --path; there are arrays at %s", listOf(paths))
	}
	return nil, nil
}

// maxPathDepth is how far down a message looks for paths to suggest.
const maxPathDepth = 8

func arraysOfObjects(object gjson.Result, prefix string, levels int) (paths []string) {
	for name, value := range object.ForEach {
		if value.IsArray() && value.Get("0").IsObject() {
			paths = append(paths, prefix+name.Str)
		} else if value.IsObject() && levels > 0 {
			paths = append(paths, arraysOfObjects(value, prefix+name.Str+".", levels-1)...)
		}
	}
	return paths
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

// A jsonStream reads the records of one JSON value, or of objects that follow each other.
type jsonStream struct {
	*jsonReader
	decoder *json.Decoder
	raw     *rawText
}

// read takes a nil path for objects that follow each other, and an empty one for an array.
func (s *jsonStream) read(path []string) (err error) {
	if path == nil {
		err = s.readRecords()
	} else {
		err = s.readAt(path)
	}
	if err != nil {
		return err
	}
	_, err = s.decoder.Token()
	if errors.Is(err, io.EOF) {
		return nil
	}
	if err == nil {
		return badFile("line %d: more follows the list of records", s.line())
	}
	return err
}

// line is the one that the decoder has come to.
func (s *jsonStream) line() int {
	s.raw.advance(s.decoder.InputOffset())
	return s.raw.lines + 1
}

func (s *jsonStream) readRecords() error {
	for s.decoder.More() {
		var object json.RawMessage
		if err := s.decoder.Decode(&object); err != nil {
			return err
		}
		if err := s.emit(object, s.line()-bytes.Count(object, []byte("\n"))); err != nil {
			return err
		}
	}
	return nil
}

// readAt reads the array at a path within the next value, and passes over the rest of that value.
func (s *jsonStream) readAt(path []string) error {
	opening, err := s.decoder.Token()
	switch {
	case err != nil:
	case len(path) == 0 && opening == json.Delim('['):
		err = s.readRecords()
	case len(path) > 0 && (opening == json.Delim('[') || opening == json.Delim('{')):
		err = s.readMember(path, opening == json.Delim('['))
	default:
		err = badFile("line %d: --path %s leads to no array", s.line(), s.options.Path)
	}
	if err != nil {
		return err
	}
	_, err = s.decoder.Token()
	return err
}

func (s *jsonStream) readMember(path []string, inArray bool) error {
	var names []string
	for s.decoder.More() {
		name := strconv.Itoa(len(names))
		if !inArray {
			token, err := s.decoder.Token()
			if err != nil {
				return err
			}
			name, _ = token.(string)
		}
		names = append(names, name)
		var err error
		if name == path[0] {
			err = s.readAt(path[1:])
		} else {
			err = s.skip(name)
		}
		if err != nil {
			return err
		}
	}
	if !slices.Contains(names, path[0]) {
		return badFile("--path %s: there is no %s among %s", s.options.Path, quote(path[0]), listOf(names))
	}
	return nil
}

func (s *jsonStream) skip(name string) error {
	var value json.RawMessage
	if err := s.decoder.Decode(&value); err != nil {
		return err
	}
	line := s.line()
	if s.tookOnlyMember && value[0] == '[' {
		return badFile("line %d: %s is a second array; say which holds the records with --path", line, quote(name))
	}
	return nil
}
