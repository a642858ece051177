package dictfile

import (
	"cmp"
	"fmt"
	"io"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/yamlfile"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

// ReadDefinitions reads and checks the definitions of a YAML or JSON file. If bundle is set, they
// may leave theirs out, and may not name another.
func ReadDefinitions(r io.Reader, bundle string) ([]wire.Definition, error) {
	items, err := yamlfile.Read(r)
	if err != nil {
		return nil, err
	}
	if len(items) == 0 {
		return nil, badFile("the file holds no definition")
	}
	definitions := make([]wire.Definition, len(items))
	for i, item := range items {
		definition := &definitions[i]
		if err := item.Decode(definition); err != nil {
			return nil, err
		}
		definition.Bundle = cmp.Or(definition.Bundle, bundle)
		schema, err := dictschema.Compile(*definition)
		if err == nil {
			err = schema.CheckLabelField()
		}
		if bundle != "" && definition.Bundle != bundle {
			err = badFile("its bundle is %s, not %s", quote(definition.Bundle), quote(bundle))
		}
		if err != nil {
			return nil, fmt.Errorf("the definition of %s from line %d: %w", quote(definition.Name), item.Line, err)
		}
	}
	return definitions, nil
}
