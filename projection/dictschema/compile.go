package dictschema

import (
	"bytes"
	"errors"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
)

const (
	schemaURL = "https://rp-dag.invalid/schema"
	blankURL  = "https://rp-dag.invalid/blank"
)

// noLoader keeps $ref and $schema from reaching a file or the network.
type noLoader struct{}

func (noLoader) Load(string) (any, error) { return nil, errors.ErrUnsupported }

func (s *Schema) compileSchema() error {
	source := bytes.TrimSpace(s.Definition.Schema)
	if len(source) == 0 || string(source) == "null" {
		s.Definition.Schema, s.Root = nil, &Field{}
		return nil
	}
	source, doc, err := decodeObject(source)
	if err != nil {
		return wire.Errorf(wire.BadRequest, "schema: %v", err)
	}
	// An empty schema would compile to "true", which runs no extension.
	blank := map[string]any{"title": "anything"}
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(noLoader{})
	compiler.DefaultDraft(jsonschema.Draft2020)
	compiler.AssertFormat()
	compiler.UseRegexpEngine(compilePattern)
	if err := errors.Join(compiler.AddResource(schemaURL, doc), compiler.AddResource(blankURL, blank)); err != nil {
		return err
	}
	s.validator, err = compiler.Compile(schemaURL)
	if err != nil {
		return explainCompile(err)
	}
	w := &walker{doc: doc, blank: compiler.MustCompile(blankURL), open: map[*jsonschema.Schema]bool{}}
	s.Root, err = w.record(s.validator)
	if err != nil {
		return err
	}
	s.Definition.Schema, s.References = source, w.references
	s.budget = newBudget(s.validator, findAnchors(compiler, gjson.ParseBytes(source)))
	return nil
}

func explainCompile(err error) error {
	if e, ok := errors.AsType[*jsonschema.LoadURLError](err); ok {
		return wire.Errorf(wire.BadRequest, "schema: $ref works only inside the schema, and $schema only with a standard draft; cannot use %q",
			strings.TrimPrefix(e.URL, strings.TrimSuffix(schemaURL, "schema")))
	}
	if e, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		return wire.Errorf(wire.BadRequest, "schema: %s", explainInvalid(e.Err))
	}
	return wire.Errorf(wire.BadRequest, "schema: %s", strings.ReplaceAll(err.Error(), schemaURL, ""))
}
