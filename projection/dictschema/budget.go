package dictschema

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A step applies one subschema to one value. A record gets stepsPerByte for each of its bytes, and
// enough besides for every subschema to meet every value once. It never gets more than maxSteps and
// one step a byte: the validator keeps an error for each step that fails, so this bounds memory.
const (
	stepsPerByte = 100
	maxSteps     = 1_000_000
	// perStep is how many characters, members, enum values or levels of nesting cost one more step.
	perStep = 16
)

// A budget refuses a record that would take too many steps to validate, as happens when alternatives
// each refer back to the schema and so multiply with every level.
//
// The steps are counted before the validator runs. The validator cannot be stopped, and how far it
// gets depends on the order of Go's maps. This count is the same on every machine and at every replay.
type budget struct {
	root *jsonschema.Schema
	// anchors holds the schemas that a dynamic reference may lead to, by the anchor's name.
	anchors map[string][]*jsonschema.Schema
	// paths counts, for each subschema, the ways down from it to another, up to maxSteps. A schema
	// that contains itself has that many.
	paths map[*jsonschema.Schema]int
}

func newBudget(root *jsonschema.Schema, anchors map[string][]*jsonschema.Schema) *budget {
	b := &budget{root: root, anchors: anchors, paths: map[*jsonschema.Schema]int{}}
	b.countPaths(root)
	return b
}

func (b *budget) countPaths(s *jsonschema.Schema) int {
	if n, known := b.paths[s]; known || s == nil {
		return n
	}
	b.paths[s] = maxSteps
	n := 1 + enumSteps(s)
	for _, next := range slices.Concat(b.onSameValue(s), []*jsonschema.Schema{s.If, s.Then, s.Else}, onInnerValues(s)) {
		n = min(n+b.countPaths(next), maxSteps)
	}
	b.paths[s] = n
	return n
}

// check takes a decoded record with the number of its values and bytes.
func (b *budget) check(record any, values, bytes int) error {
	allowed := min(stepsPerByte*bytes+len(b.paths)*values, maxSteps+bytes)
	// Most schemas are too small to exceed it whatever the record holds.
	if paths := b.paths[b.root]; paths < maxSteps && paths*(values+bytes/perStep) <= allowed {
		return nil
	}
	c := stepCounter{budget: b, left: allowed}
	c.apply(b.root, record, 0, nil)
	if c.left >= 0 {
		return nil
	}
	return wire.Errorf(wire.BadRequest, `checking this record would take more than its budget of %d steps; `+
		`nest it less deeply, or have the schema choose with "if" and "then" instead of "oneOf" or "anyOf"`, allowed)
}

type stepCounter struct {
	*budget
	left int
	// cycles counts how often a subschema came again on the same value.
	cycles int
}

// apply counts the steps of one subschema on a value. open holds the subschemas that are being
// applied to this same value: like the validator, it stops when one comes again.
func (c *stepCounter) apply(s *jsonschema.Schema, value any, depth int, open []*jsonschema.Schema) {
	if s == nil || c.left < 0 {
		return
	}
	c.left -= 1 + enumSteps(s) + (sizeOf(value)+4*depth+len(open))/perStep
	if slices.Contains(open, s) {
		c.cycles++
		return
	}
	open = append(open, s)
	for _, next := range c.onSameValue(s) {
		c.apply(next, value, depth, open)
	}
	c.applyCondition(s, value, depth, open)
	switch value := value.(type) {
	case map[string]any:
		c.applyToMembers(s, value, depth+1)
	case []any:
		c.applyToItems(s, value, depth+1)
	}
}

// applyCondition counts only the branch that is taken. It runs the condition once that is paid for.
func (c *stepCounter) applyCondition(s *jsonschema.Schema, value any, depth int, open []*jsonschema.Schema) {
	if s.If == nil {
		return
	}
	cyclesBefore := c.cycles
	c.apply(s.If, value, depth, open)
	if c.left < 0 {
		return
	}
	// Run by itself, a condition may follow a cycle or a dynamic reference further than was counted.
	unsure := c.cycles > cyclesBefore || len(c.anchors) > 0
	holds := !unsure && s.If.Validate(value) == nil
	if holds || unsure {
		c.apply(s.Then, value, depth, open)
	}
	if !holds {
		c.apply(s.Else, value, depth, open)
	}
}

func (c *stepCounter) applyToMembers(s *jsonschema.Schema, object map[string]any, depth int) {
	additional, _ := s.AdditionalProperties.(*jsonschema.Schema)
	for name, member := range object {
		if c.left < 0 {
			return
		}
		property, described := s.Properties[name]
		c.apply(property, member, depth, nil)
		c.left -= len(s.PatternProperties)
		for pattern, matching := range s.PatternProperties {
			if pattern.MatchString(name) {
				described = true
				c.apply(matching, member, depth, nil)
			}
		}
		if !described {
			c.apply(additional, member, depth, nil)
			c.apply(s.UnevaluatedProperties, member, depth, nil)
		}
		c.apply(s.PropertyNames, name, depth, nil)
		c.apply(perLocale(s), member, depth, nil)
	}
}

func (c *stepCounter) applyToItems(s *jsonschema.Schema, items []any, depth int) {
	tuple, rest := tupleOf(s)
	for i, item := range items {
		if c.left < 0 {
			return
		}
		if i < len(tuple) {
			c.apply(tuple[i], item, depth, nil)
		} else {
			c.apply(rest, item, depth, nil)
		}
		c.apply(s.Contains, item, depth, nil)
	}
}

// onSameValue lists the subschemas that may apply to the value itself, apart from if, then and else.
// It may hold nil.
func (b *budget) onSameValue(s *jsonschema.Schema) []*jsonschema.Schema {
	all := slices.Concat([]*jsonschema.Schema{s.Ref, s.Not, perLocale(s)}, s.AllOf, s.AnyOf, s.OneOf)
	all = slices.AppendSeq(all, maps.Values(s.DependentSchemas))
	for _, dependency := range s.Dependencies {
		if schema, ok := dependency.(*jsonschema.Schema); ok {
			all = append(all, schema)
		}
	}
	dynamic := func(target *jsonschema.Schema, anchor string) {
		all = append(all, b.anchors[anchor]...)
		if !slices.Contains(b.anchors[anchor], target) {
			all = append(all, target)
		}
	}
	if s.RecursiveRef != nil {
		dynamic(s.RecursiveRef, recursiveAnchor)
	}
	if s.DynamicRef != nil {
		dynamic(s.DynamicRef.Ref, s.DynamicRef.Anchor)
	}
	return all
}

// onInnerValues lists the subschemas that may apply to members, their names, or items. It may hold nil.
func onInnerValues(s *jsonschema.Schema) []*jsonschema.Schema {
	additional, _ := s.AdditionalProperties.(*jsonschema.Schema)
	tuple, rest := tupleOf(s)
	all := []*jsonschema.Schema{additional, s.UnevaluatedProperties, s.PropertyNames, perLocale(s), rest, s.Contains}
	all = slices.AppendSeq(append(all, tuple...), maps.Values(s.Properties))
	return slices.AppendSeq(all, maps.Values(s.PatternProperties))
}

// tupleOf returns the subschemas of an array's first items, and that of the others.
func tupleOf(s *jsonschema.Schema) (tuple []*jsonschema.Schema, rest *jsonschema.Schema) {
	tuple, isOldDraft := s.Items.([]*jsonschema.Schema)
	if !isOldDraft {
		tuple = s.PrefixItems
	}
	additional, _ := s.AdditionalItems.(*jsonschema.Schema)
	return tuple, cmp.Or(itemsOf(s), additional, s.UnevaluatedItems)
}

// perLocale returns the schema that s applies to a localized value, if s is such a wrapper.
func perLocale(s *jsonschema.Schema) *jsonschema.Schema {
	if len(s.Extensions) == 0 {
		return nil
	}
	wrapper, _ := s.Extensions[0].(localized)
	return wrapper.schema
}

func enumSteps(s *jsonschema.Schema) int {
	if s.Enum == nil {
		return 0
	}
	return min(len(s.Enum.Values)/perStep, stepsPerByte)
}

func sizeOf(value any) int {
	switch value := value.(type) {
	case string:
		return len(value)
	case json.Number:
		return len(value)
	case map[string]any:
		return len(value)
	case []any:
		return len(value)
	}
	return 0
}

// recursiveAnchor stands for $recursiveAnchor among the names of anchors. No name can be spelled so.
const recursiveAnchor = "$"

var escapePointer = strings.NewReplacer("~", "~0", "/", "~1")

// findAnchors compiles each subschema that has a dynamic anchor. The validator may reach one that
// nothing refers to by name.
func findAnchors(compiler *jsonschema.Compiler, doc gjson.Result) map[string][]*jsonschema.Schema {
	anchors := map[string][]*jsonschema.Schema{}
	var search func(node gjson.Result, pointer string)
	search = func(node gjson.Result, pointer string) {
		for name, member := range node.ForEach {
			if member.Type == gjson.JSON {
				search(member, pointer+"/"+url.PathEscape(escapePointer.Replace(name.String())))
				continue
			}
			anchor := member.Str
			if name.Str == "$recursiveAnchor" {
				anchor = recursiveAnchor
			} else if name.Str != "$dynamicAnchor" {
				continue
			}
			// What does not compile is data, such as an example.
			if schema, err := compiler.Compile(schemaURL + "#" + pointer); err == nil {
				anchors[anchor] = append(anchors[anchor], schema)
			}
		}
	}
	search(doc, "")
	return anchors
}
