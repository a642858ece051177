package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
)

// readRequest returns a request's JSON: its body or, without one, its query parameters.
func readRequest(r *http.Request, fields map[string]reflect.Kind) ([]byte, error) {
	parameters, body, err := readParts(r, fields)
	switch {
	case err != nil || parameters == nil:
		return body, err
	case len(bytes.TrimSpace(body)) > 0:
		return nil, wire.Errorf(wire.BadRequest, "give the fields in the body or as query parameters, not in both")
	}
	return parameters, nil
}

// readParts returns a request's query parameters as JSON, nil if it has none, and its body.
func readParts(r *http.Request, fields map[string]reflect.Kind) (parameters, body []byte, err error) {
	if body, err = io.ReadAll(r.Body); err != nil {
		return nil, nil, BodyError(err)
	}
	// URL.Query would silently drop a filter that has a stray %.
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, nil, wire.Errorf(wire.BadRequest, "the query parameters are not URL-encoded: %v", err)
	}
	if len(values) > 0 {
		parameters, err = parametersAsJSON(values, fields)
	}
	return parameters, body, err
}

// BodyError says why a request's body could not be read.
func BodyError(err error) error {
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return wire.Errorf(wire.TooLarge, "the body has more than %d bytes", tooLarge.Limit)
	}
	return wire.Errorf(wire.BadRequest, "cannot read the request: %v", err)
}

// parametersAsJSON spells parameters as an object. A text field takes its parameter as it is, and any
// other field takes JSON. What fits no field goes in as text, for the strict decoder to name.
func parametersAsJSON(parameters url.Values, fields map[string]reflect.Kind) ([]byte, error) {
	object := make(map[string]any, len(parameters))
	for name, values := range parameters {
		if len(values) > 1 {
			return nil, wire.Errorf(wire.BadRequest, "the parameter %q is given %d times", name, len(values))
		}
		switch kind, known := fields[name]; {
		case !known || kind == reflect.String:
			object[name] = values[0]
		case json.Valid([]byte(values[0])):
			object[name] = json.RawMessage(values[0])
		case kind == reflect.Int || kind == reflect.Bool:
			object[name] = values[0]
		default:
			return nil, wire.Errorf(wire.BadRequest, "the parameter %q must be JSON, not %q", name, values[0])
		}
	}
	return wire.Encode(object)
}

// fieldKinds returns the kind of each JSON field of a struct. A time counts as text.
func fieldKinds(request reflect.Type) map[string]reflect.Kind {
	kinds := map[string]reflect.Kind{}
	for _, field := range reflect.VisibleFields(request) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.Type.Kind() == reflect.Pointer {
			field.Type = field.Type.Elem()
		}
		if field.Type == reflect.TypeFor[time.Time]() {
			field.Type = reflect.TypeFor[string]()
		}
		if name != "" {
			kinds[name] = field.Type.Kind()
		}
	}
	return kinds
}
