package filter

import (
	"cmp"
	"strconv"
	"strings"
	"unsafe"

	"github.com/tidwall/gjson"
)

// A Field reads one typed value of an item. A null equals only null, passes notEq and notIn of
// anything else, and passes no other operator.
type Field[T any] struct {
	keyed   bool
	compile func(condition) (Predicate[T], error)
}

// String is a text field that is never null.
func String[T any](get func(T) string) Field[T] {
	return field(text, func(item T, _ string) (string, bool) { return get(item), true })
}

// Bytes is a text field that is read without a copy. It is null when empty.
func Bytes[T any](get func(T) []byte) Field[T] { return bytesField(text, get) }

// Spelled is Bytes for values that are stored in one of several spellings. normal gives an operand that one.
func Spelled[T any](get func(T) []byte, normal func(string) string) Field[T] {
	return bytesField(textKind(func(v gjson.Result) (string, bool) { return normal(v.Str), v.Type == gjson.String }), get)
}

func bytesField[T any](k kind[string], get func(T) []byte) Field[T] {
	return field(k, func(item T, _ string) (string, bool) {
		b := get(item)
		return borrow(b), len(b) > 0
	})
}

// Keyed is a family of text fields, named <prefix>.<key>. One is null when get reports false.
// A number or boolean in the filter stands for its text, but a range of numbers compares numbers.
func Keyed[T any](get func(item T, key string) ([]byte, bool)) Field[T] {
	asText := field(scalar, func(item T, key string) (string, bool) {
		b, ok := get(item, key)
		return borrow(b), ok
	})
	asNumber := field(number, func(item T, key string) (float64, bool) {
		b, _ := get(item, key)
		if len(b) == 0 || b[0] != '-' && (b[0] < '0' || b[0] > '9') {
			return 0, false
		}
		n, err := strconv.ParseFloat(borrow(b), 64)
		return n, err == nil
	})
	return Field[T]{keyed: true, compile: func(c condition) (Predicate[T], error) {
		if c.isNumericRange() {
			return asNumber.compile(c)
		}
		return asText.compile(c)
	}}
}

// Number is a numeric field. It is null when get reports false.
func Number[T any](get func(T) (int64, bool)) Field[T] {
	return field(number, func(item T, _ string) (float64, bool) {
		n, ok := get(item)
		return float64(n), ok
	})
}

// Bool is a field that is true or false.
func Bool[T any](get func(T) bool) Field[T] {
	return field(boolean, func(item T, _ string) (bool, bool) { return get(item), true })
}

// borrow views b as a string. Predicates only compare it, and never keep it.
func borrow(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// A kind is what the language knows about one type of value.
type kind[V comparable] struct {
	name, operators string
	parse           func(gjson.Result) (V, bool)
	// tests are the operators that take one operand, apart from eq and notEq.
	tests map[string]func(value, operand V) bool
}

const (
	equalityOperators = "eq, notEq, in, notIn"
	orderOperators    = equalityOperators + ", gt, gte, lt, lte, between"
)

var (
	text = textKind(func(v gjson.Result) (string, bool) { return v.Str, v.Type == gjson.String })

	scalar = textKind(func(v gjson.Result) (string, bool) {
		if v.Type == gjson.String {
			return v.Str, true
		}
		return v.Raw, v.Type == gjson.Number || v.IsBool()
	})

	number = kind[float64]{
		name: "a number", operators: orderOperators, tests: orderTests[float64](),
		parse: func(v gjson.Result) (float64, bool) { return v.Num, v.Type == gjson.Number },
	}

	boolean = kind[bool]{
		name: "true or false", operators: equalityOperators,
		parse: func(v gjson.Result) (bool, bool) { return v.Bool(), v.IsBool() },
	}
)

func textKind(parse func(gjson.Result) (string, bool)) kind[string] {
	tests := orderTests[string]()
	tests["contains"], tests["startsWith"] = strings.Contains, strings.HasPrefix
	return kind[string]{name: "a string", operators: orderOperators + ", contains, startsWith", parse: parse, tests: tests}
}

func orderTests[V cmp.Ordered]() map[string]func(value, operand V) bool {
	return map[string]func(value, operand V) bool{
		"gt":  func(a, b V) bool { return a > b },
		"gte": func(a, b V) bool { return a >= b },
		"lt":  func(a, b V) bool { return a < b },
		"lte": func(a, b V) bool { return a <= b },
	}
}

// A condition is one operator applied to one field.
type condition struct {
	field, key, op string
	operand        gjson.Result
}

func (c condition) isNumericRange() bool {
	if c.op == "between" {
		return c.operand.Get("0").Type == gjson.Number
	}
	return number.tests[c.op] != nil && c.operand.Type == gjson.Number
}

func (c condition) needs(what string, got gjson.Result) error {
	return refuse("%s on field %q takes %s, not %s", c.op, c.field, what, quote(got))
}

func field[T any, V comparable](k kind[V], get func(item T, key string) (V, bool)) Field[T] {
	return Field[T]{compile: func(c condition) (Predicate[T], error) {
		test, ifNull, err := k.test(c)
		key, negated := c.key, c.op == "notEq" || c.op == "notIn"
		return func(item T) bool {
			if value, ok := get(item, key); ok {
				return test(value) != negated
			}
			return ifNull != negated
		}, err
	}}
}

// test returns a condition's check of a value and its verdict on a null, before any negation.
func (k kind[V]) test(c condition) (test func(V) bool, ifNull bool, err error) {
	switch {
	case c.op == "eq" || c.op == "notEq":
		if c.operand.Type == gjson.Null {
			return func(V) bool { return false }, true, nil
		}
		operand, err := k.operand(c, c.operand)
		return func(v V) bool { return v == operand }, false, err
	case c.op == "in" || c.op == "notIn":
		return k.oneOf(c)
	case c.op == "between" && k.tests != nil:
		test, err := k.between(c)
		return test, false, err
	case k.tests[c.op] != nil:
		compare := k.tests[c.op]
		operand, err := k.operand(c, c.operand)
		return func(v V) bool { return compare(v, operand) }, false, err
	}
	return nil, false, refuse("field %q has no operator %q; it has %s", c.field, c.op, k.operators)
}

func (k kind[V]) operand(c condition, v gjson.Result) (V, error) {
	operand, ok := k.parse(v)
	if !ok {
		return operand, c.needs(k.name, v)
	}
	return operand, nil
}

func (k kind[V]) oneOf(c condition) (test func(V) bool, hasNull bool, err error) {
	if !c.operand.IsArray() {
		return nil, false, c.needs("an array", c.operand)
	}
	set := map[V]bool{}
	for _, member := range c.operand.ForEach {
		if member.Type == gjson.Null {
			hasNull = true
			continue
		}
		operand, err := k.operand(c, member)
		if err != nil {
			return nil, false, err
		}
		set[operand] = true
	}
	return func(v V) bool { return set[v] }, hasNull, nil
}

func (k kind[V]) between(c condition) (func(V) bool, error) {
	ends := c.operand.Array()
	if len(ends) != 2 {
		return nil, c.needs("an array of two values, the lowest and the highest", c.operand)
	}
	low, lowErr := k.operand(c, ends[0])
	high, highErr := k.operand(c, ends[1])
	atLeast := k.tests["gte"]
	return func(v V) bool { return atLeast(v, low) && atLeast(high, v) }, cmp.Or(lowErr, highErr)
}
