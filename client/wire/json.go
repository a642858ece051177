package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"go/token"
	"io"
	"reflect"
	"slices"
	"strings"
)

// Decode reads a command or a query into v. An empty body means {}. An unknown field, a value of
// the wrong type or broken JSON is a bad_request that names the cause.
func Decode(body []byte, v any) error {
	body = bytes.TrimSpace(body)
	if len(body) == 0 {
		return nil
	}
	if body[0] != '{' {
		return Errorf(BadRequest, "the body must be a JSON object")
	}
	dec := json.NewDecoder(bytes.NewReader(body))
	dec.DisallowUnknownFields()
	dec.UseNumber()
	if err := dec.Decode(v); err != nil {
		return explain(err)
	}
	if dec.InputOffset() != int64(len(body)) {
		return Errorf(BadRequest, "invalid JSON: more follows the object, at byte %d", dec.InputOffset())
	}
	return nil
}

func explain(err error) error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		// The decoder's path includes the Go names of embedded structs.
		field := strings.Join(slices.DeleteFunc(strings.Split(e.Field, "."), token.IsExported), ".")
		return Errorf(BadRequest, "field %q must be %s, not %s", field, describe(e.Type), e.Value)
	}
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		return Errorf(BadRequest, "invalid JSON at byte %d: %v", e.Offset, e)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return Errorf(BadRequest, "invalid JSON: it ends too early")
	}
	return Errorf(BadRequest, "%s", strings.TrimPrefix(err.Error(), "json: "))
}

func describe(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice, reflect.Array:
		return "an array"
	case reflect.Struct, reflect.Map:
		return "an object"
	case reflect.Float32, reflect.Float64:
		return "a number"
	default:
		return "a whole number"
	}
}

// Encode writes a message as compact JSON, leaving <, > and & as they are.
func Encode(v any) ([]byte, error) {
	if tree, ok := v.(*Tree); ok {
		return tree.encode()
	}
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(v); err != nil {
		return nil, err
	}
	return bytes.TrimSuffix(buf.Bytes(), []byte("\n")), nil
}
