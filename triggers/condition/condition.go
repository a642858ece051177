// Package condition compiles and evaluates a trigger's `when`, which is written in CEL.
package condition

import (
	"errors"
	"fmt"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/ext"
	"cel.dev/cel-go/interpreter"
)

// costLimit ends an evaluation after about so many steps, so that one condition cannot hold up other triggers.
const costLimit = 100_000

var environment = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(
		cel.Variable("data", cel.DynType),
		cel.Variable("subject", cel.StringType),
		cel.Variable("headers", cel.MapType(cel.StringType, cel.StringType)),
		cel.Variable("params", cel.MapType(cel.StringType, cel.DynType)),
		cel.CrossTypeNumericComparisons(true),
		cel.OptionalTypes(),
		ext.Strings(),
		cel.ASTValidators(cel.ValidateRegexLiterals(), cel.ValidateDurationLiterals(), cel.ValidateTimestampLiterals()),
	)
})

// A Condition is safe for concurrent use.
type Condition struct{ program cel.Program }

// Compile checks a condition. The error gives the line and column of its first fault.
func Compile(text string) (*Condition, error) {
	env, err := environment()
	if err != nil {
		return nil, err
	}
	checked, issues := env.Compile(text)
	if issues.Err() != nil {
		first := issues.Errors()[0]
		line, column := max(first.Location.Line(), 1), max(first.Location.Column(), 0)+1
		return nil, fmt.Errorf("at line %d, column %d: %s", line, column, first.Message)
	}
	result := checked.OutputType()
	if !result.IsExactType(cel.BoolType) && !result.IsExactType(cel.DynType) {
		return nil, fmt.Errorf("at line 1, column 1: it gives %s, and must give true or false", result)
	}
	program, err := env.Program(checked, cel.CostLimit(costLimit), cel.EvalOptions(cel.OptOptimize))
	if err != nil {
		return nil, fmt.Errorf("in a constant: %w", err)
	}
	return &Condition{program}, nil
}

// An Event is what conditions are asked about. Its body is read once, when the first of them needs it.
type Event struct {
	Subject string
	Header  map[string][]string
	Body    []byte

	data ref.Val
}

// Params are a trigger's params, read once for all its events.
type Params struct{ value ref.Val }

// NewParams takes a JSON object, or nothing.
func NewParams(object []byte) Params {
	if len(object) == 0 {
		object = []byte("{}")
	}
	return Params{jsonValue(object, valueOf)}
}

// Holds evaluates the condition.
func (c *Condition) Holds(event *Event, params Params) (bool, error) {
	result, _, err := c.program.Eval(&variables{event, params})
	if _, cancelled := errors.AsType[interpreter.EvalCancelledError](err); cancelled {
		return false, fmt.Errorf("it passed its cost limit of %d steps", costLimit)
	}
	if err != nil {
		return false, err
	}
	holds, ok := result.(types.Bool)
	if !ok {
		return false, fmt.Errorf("it gave %s, and not true or false", result.Type().TypeName())
	}
	return bool(holds), nil
}

type variables struct {
	event  *Event
	params Params
}

func (v *variables) Parent() interpreter.Activation { return nil }

func (v *variables) ResolveName(name string) (any, bool) {
	switch name {
	case "data":
		if v.event.data == nil {
			v.event.data = jsonValue(v.event.Body, lazyValueOf)
		}
		return v.event.data, true
	case "subject":
		return types.String(v.event.Subject), true
	case "params":
		return v.params.value, true
	case "headers":
		first := make(map[string]string, len(v.event.Header))
		for name, values := range v.event.Header {
			if len(values) > 0 {
				first[name] = values[0]
			}
		}
		return first, true
	}
	return nil, false
}
