package yamlfile

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/rp-dag/rp-dag/client/wire"
)

// maxDepth bounds nesting. It also stops an alias that contains itself.
const maxDepth = 200

// A converter writes YAML nodes as JSON, in the file's order.
type converter struct {
	out    []byte
	merged int
}

func (c *converter) value(node *yaml.Node, depth int) error {
	if err := c.checkLimits(node, depth); err != nil {
		return err
	}
	switch node.Kind {
	case yaml.AliasNode:
		return c.value(node.Alias, depth+1)
	case yaml.MappingNode:
		return c.object(node, depth)
	case yaml.SequenceNode:
		c.out = append(c.out, '[')
		for i, member := range node.Content {
			c.separate(i)
			if err := c.value(member, depth+1); err != nil {
				return err
			}
		}
		c.out = append(c.out, ']')
	default:
		c.scalar(node)
	}
	return nil
}

func (c *converter) checkLimits(node *yaml.Node, depth int) error {
	if depth > maxDepth || len(c.out) > maxSize || c.merged > maxSize/16 {
		return errorAt(node, "nested too deeply, or its aliases expand too far")
	}
	return nil
}

func (c *converter) separate(i int) {
	if i > 0 {
		c.out = append(c.out, ',')
	}
}

func (c *converter) object(node *yaml.Node, depth int) error {
	fields, err := c.fields(node, depth)
	if err != nil {
		return err
	}
	c.out = append(c.out, '{')
	for i, f := range fields {
		c.separate(i)
		c.text(f.name)
		c.out = append(c.out, ':')
		if err := c.value(f.value, depth+1); err != nil {
			return err
		}
	}
	c.out = append(c.out, '}')
	return nil
}

type field struct {
	name  string
	value *yaml.Node
}

// fields lists a mapping's own fields, then those that << brings in and it does not override.
func (c *converter) fields(node *yaml.Node, depth int) ([]field, error) {
	var fields []field
	var sources []*yaml.Node
	lines := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		switch key := resolved(pair[0]); {
		case key.Kind != yaml.ScalarNode:
			return nil, errorAt(key, "a field's name must be text")
		case key.ShortTag() == "!!merge":
			sources = append(sources, members(resolved(pair[1]))...)
		case lines[key.Value] != 0:
			return nil, errorAt(key, "field %q is already set on line %d", key.Value, lines[key.Value])
		default:
			fields, lines[key.Value] = append(fields, field{key.Value, pair[1]}), key.Line
		}
	}
	for _, source := range sources {
		if resolved(source).Kind != yaml.MappingNode {
			return nil, errorAt(source, "<< takes an object or a list of objects")
		}
		c.merged += 1 + len(resolved(source).Content)
		if err := c.checkLimits(source, depth); err != nil {
			return nil, err
		}
		inherited, err := c.fields(resolved(source), depth+1)
		if err != nil {
			return nil, err
		}
		for _, f := range inherited {
			if lines[f.name] == 0 {
				fields, lines[f.name] = append(fields, f), source.Line
			}
		}
	}
	return fields, nil
}

func resolved(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func (c *converter) scalar(node *yaml.Node) {
	tag, lower := node.ShortTag(), strings.ToLower(node.Value)
	switch {
	case tag == "!!null":
		c.out = append(c.out, "null"...)
	case tag == "!!bool" && (lower == "true" || lower == "false"):
		c.out = append(c.out, lower...)
	case (node.Style == 0 || tag == "!!int" || tag == "!!float") && IsNumber(node.Value):
		c.out = append(c.out, node.Value...)
	default:
		c.text(node.Value)
	}
}

// text spells a string as the clients do, so that an export reads back byte for byte.
func (c *converter) text(s string) {
	// A string always encodes.
	quoted, _ := wire.Encode(s)
	c.out = append(c.out, quoted...)
}

// IsNumber reports whether s is a number as JSON spells them.
func IsNumber(s string) bool {
	isDigit := func(c byte) bool { return '0' <= c && c <= '9' }
	return s != "" && (s[0] == '-' || isDigit(s[0])) && isDigit(s[len(s)-1]) && json.Valid([]byte(s))
}

// jsonNode parses valid JSON into the nodes that the YAML parser would give.
func jsonNode(text []byte) *yaml.Node {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	line, counted := 1, int64(0)
	var next func() *yaml.Node
	next = func() *yaml.Node {
		token, _ := decoder.Token()
		line += bytes.Count(text[counted:decoder.InputOffset()], []byte("\n"))
		counted = decoder.InputOffset()
		node := &yaml.Node{Kind: yaml.ScalarNode, Line: line}
		switch token := token.(type) {
		case json.Delim:
			node.Kind = yaml.MappingNode
			if token == '[' {
				node.Kind = yaml.SequenceNode
			}
			for decoder.More() {
				node.Content = append(node.Content, next())
			}
			_, _ = decoder.Token()
		case string:
			node.Value, node.Style = token, yaml.DoubleQuotedStyle
		default:
			literal, _ := json.Marshal(token)
			node.Value = string(literal)
		}
		return node
	}
	return next()
}
