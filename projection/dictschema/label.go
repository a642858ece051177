package dictschema

import (
	"maps"
	"slices"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
)

// CheckLabelField returns a bad_request if the schema lists fields, and the label field that was
// chosen is none of them. Compile does not ask for this: a definition that was accepted once must
// be accepted again when a store is rebuilt from the stream.
func (s *Schema) CheckLabelField() error {
	label, fields := s.Definition.LabelField, s.Root.Properties
	if label == wire.DefaultLabelField || len(fields) == 0 || fields[label] != nil {
		return nil
	}
	return wire.Errorf(wire.BadRequest, "labelField %q is not one of the schema's properties: %s",
		label, strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
}
