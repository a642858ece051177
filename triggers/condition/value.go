package condition

import (
	"encoding/json"
	"strconv"
	"strings"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"github.com/tidwall/gjson"
)

// maxDepth bounds the work on a body, since each level scans all that lies below it.
const maxDepth = 64

// A converter makes a value of CEL from JSON that nests no deeper than so many levels.
type converter func(v gjson.Result, levels int) ref.Val

// jsonValue is a JSON text as a value of CEL, and null for any other bytes.
func jsonValue(text []byte, convert converter) ref.Val {
	if !json.Valid(text) {
		return types.NullValue
	}
	return convert(gjson.ParseBytes(text), maxDepth)
}

// lazyValueOf leaves an object as text until it is looked into.
func lazyValueOf(v gjson.Result, levels int) ref.Val {
	if levels > 0 && v.IsObject() {
		return &object{text: v, levels: levels}
	}
	return valueOf(v, levels)
}

// valueOf converts all of a value at once, so the result is safe for concurrent use.
func valueOf(v gjson.Result, levels int) ref.Val {
	switch {
	case v.Type == gjson.String:
		return types.String(v.Str)
	case v.Type == gjson.Number:
		return numberOf(v)
	case v.IsBool():
		return types.Bool(v.Bool())
	case v.Type == gjson.Null:
		return types.NullValue
	case levels == 0:
		return types.NewErr("the body nests deeper than %d levels", maxDepth)
	case v.IsArray():
		var items []ref.Val
		for _, item := range v.ForEach {
			items = append(items, valueOf(item, levels-1))
		}
		return types.NewRefValList(types.DefaultTypeAdapter, items)
	}
	return mapOf(v, levels, valueOf)
}

func mapOf(v gjson.Result, levels int, convert converter) traits.Mapper {
	fields := map[ref.Val]ref.Val{}
	for name, field := range v.ForEach {
		fields[types.String(name.Str)] = convert(field, levels-1)
	}
	return types.NewRefValMap(types.DefaultTypeAdapter, fields)
}

// numberOf never rounds an integer: one that fits none of CEL's types is the string of its digits.
func numberOf(v gjson.Result) ref.Val {
	if strings.ContainsAny(v.Raw, ".eE") {
		return types.Double(v.Num)
	}
	if n, err := strconv.ParseInt(v.Raw, 10, 64); err == nil {
		return types.Int(n)
	}
	if n, err := strconv.ParseUint(v.Raw, 10, 64); err == nil {
		return types.Uint(n)
	}
	return types.String(v.Raw)
}
