package condition

import (
	"reflect"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"github.com/tidwall/gjson"
)

// maxScans is how many fields are looked for in an object's text before it is made a map.
const maxScans = 4

// An object is a JSON object as a map of CEL's. Most conditions ask for a field or two of a body, so the others
// are not converted. It is not safe for concurrent use.
type object struct {
	text   gjson.Result
	levels int
	scans  int
	whole  traits.Mapper
}

func (o *object) asMap() traits.Mapper {
	if o.whole == nil {
		o.whole = mapOf(o.text, o.levels, lazyValueOf)
	}
	return o.whole
}

// Find takes the last of the fields that have a name, as the map does.
func (o *object) Find(key ref.Val) (ref.Val, bool) {
	wanted, isText := key.(types.String)
	o.scans++
	if !isText || o.scans > maxScans || o.whole != nil {
		return o.asMap().Find(key)
	}
	var found gjson.Result
	for name, field := range o.text.ForEach {
		if name.Str == string(wanted) {
			found = field
		}
	}
	if !found.Exists() {
		return nil, false
	}
	return lazyValueOf(found, o.levels-1), true
}

func (o *object) Type() ref.Type                              { return types.MapType }
func (o *object) Value() any                                  { return o.asMap().Value() }
func (o *object) Get(key ref.Val) ref.Val                     { return o.asMap().Get(key) }
func (o *object) Contains(key ref.Val) ref.Val                { return o.asMap().Contains(key) }
func (o *object) Equal(other ref.Val) ref.Val                 { return o.asMap().Equal(other) }
func (o *object) Size() ref.Val                               { return o.asMap().Size() }
func (o *object) Iterator() traits.Iterator                   { return o.asMap().Iterator() }
func (o *object) ConvertToType(t ref.Type) ref.Val            { return o.asMap().ConvertToType(t) }
func (o *object) ConvertToNative(t reflect.Type) (any, error) { return o.asMap().ConvertToNative(t) }
