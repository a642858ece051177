package yamlfile

import (
	"bytes"
	"errors"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Marshal writes v as YAML that Read turns into v's JSON again, with every digit and in its order.
func Marshal(v any) ([]byte, error) {
	text, err := wire.Encode(v)
	if err != nil {
		return nil, err
	}
	node := jsonNode(text)
	unquote(node)
	joinShortLists(node)
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err = errors.Join(encoder.Encode(node), encoder.Close())
	return out.Bytes(), err
}

// unquote leaves the quotes only on strings that a reader could take for something else.
func unquote(node *yaml.Node) {
	for _, member := range node.Content {
		unquote(member)
	}
	if node.Style != yaml.DoubleQuotedStyle {
		return
	}
	node.Tag = "!!str"
	hidden := strings.ContainsFunc(node.Value, func(r rune) bool { return !unicode.IsPrint(r) })
	if !hidden && !IsNumber(node.Value) && node.Value != "<<" {
		node.Style = 0
	}
}

// joinShortLists puts a list of a few plain values on one line.
func joinShortLists(node *yaml.Node) {
	const maxLine = 80
	length, plain := 0, true
	for _, member := range node.Content {
		joinShortLists(member)
		length += len(member.Value) + len(", ")
		plain = plain && member.Kind == yaml.ScalarNode
	}
	if node.Kind == yaml.SequenceNode && plain && length <= maxLine {
		node.Style = yaml.FlowStyle
	}
}
