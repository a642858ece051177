// Package yamlfile reads files of YAML or JSON objects as JSON. Numbers keep their digits, and
// whatever JSON would not spell as a number (007, 0x1F, no, 2024-01-01) stays the text it was typed as.
package yamlfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/rp-dag/rp-dag/client/wire"
)

// maxSize bounds a file, and the JSON that its aliases expand to.
const maxSize = 16 << 20

// An Item is one object of a file.
type Item struct {
	JSON json.RawMessage
	// Line is where the object starts, from 1.
	Line int

	node *yaml.Node
}

// Read returns a file's objects: one object, a list of them, or several documents of either kind.
// A fault in the file is a bad_request that names its line.
func Read(r io.Reader) ([]Item, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxSize+1))
	switch {
	case err != nil:
		return nil, err
	case len(text) > maxSize:
		return nil, wire.Errorf(wire.TooLarge, "the file is larger than %d MiB", maxSize>>20)
	case !utf8.Valid(text):
		return nil, wire.Errorf(wire.BadRequest, "the file is not UTF-8 text; save it as UTF-8")
	}
	nodes, err := parse(text)
	if err != nil {
		return nil, err
	}
	items, c := make([]Item, len(nodes)), &converter{}
	for i, node := range nodes {
		start := len(c.out)
		if err := c.value(node, 0); err != nil {
			return nil, err
		}
		if c.out[start] != '{' {
			return nil, errorAt(node, "expected an object with fields, such as 'name: value'")
		}
		items[i] = Item{JSON: bytes.Clone(c.out[start:]), Line: node.Line, node: node}
	}
	return items, nil
}

// parse returns the documents, with each list replaced by its members.
func parse(text []byte) ([]*yaml.Node, error) {
	// The YAML parser refuses some valid JSON, such as escaped surrogate pairs.
	if json.Valid(text) {
		return members(jsonNode(text)), nil
	}
	if err := commentInJSON(text); err != nil {
		return nil, err
	}
	var nodes []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nodes, nil
		} else if err != nil {
			return nil, syntaxError(text, err)
		}
		nodes = append(nodes, members(document.Content[0])...)
	}
}

func members(node *yaml.Node) []*yaml.Node {
	switch {
	case node.Kind == yaml.SequenceNode:
		return node.Content
	case node.ShortTag() == "!!null":
		return nil
	}
	return []*yaml.Node{node}
}

var quotedField = regexp.MustCompile(`field "([^"]+)"`)

// Decode reads the item as strictly as the worker reads a command. An error names the line of the
// field at fault.
func (item Item) Decode(v any) error {
	err := wire.Decode(item.JSON, v)
	if err == nil {
		return nil
	}
	node := item.node
	if match := quotedField.FindStringSubmatch(err.Error()); match != nil {
		for name := range strings.SplitSeq(match[1], ".") {
			node = child(node, name)
		}
	}
	return errorAt(node, "%v", err)
}

// child returns the value of a field at the line of its name, or node itself if it has no such field.
func child(node *yaml.Node, name string) *yaml.Node {
	for i := 0; node.Kind == yaml.MappingNode && i < len(node.Content); i += 2 {
		if key := node.Content[i]; key.Value == name {
			value := *node.Content[i+1]
			value.Line = key.Line
			return &value
		}
	}
	return node
}

func errorAt(node *yaml.Node, format string, args ...any) error {
	return wire.Errorf(wire.BadRequest, "line %d: "+format, append([]any{node.Line}, args...)...)
}
