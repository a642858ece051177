package filter_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query/filter"
)

type item struct {
	id     string
	parent []byte
	size   int64
	on     bool
	labels map[string][]byte
}

var fields = filter.Fields[*item]{
	"id":     filter.String(func(i *item) string { return i.id }),
	"parent": filter.Bytes(func(i *item) []byte { return i.parent }),
	"size":   filter.Number(func(i *item) (int64, bool) { return i.size, i.size != 0 }),
	"on":     filter.Bool(func(i *item) bool { return i.on }),
	"labels": filter.Keyed(func(i *item, key string) ([]byte, bool) { v, ok := i.labels[key]; return v, ok }),
}

var items = []*item{
	{id: "a", size: 10, on: true, labels: map[string][]byte{"order": []byte("42"), "k8s.pod": []byte("x")}},
	{id: "b", size: 20, parent: []byte("ärger-1"), labels: map[string][]byte{"order": {}}},
	{id: "c", parent: []byte(strings.Repeat("long ", 20)), on: true},
}

func nested(n int) string {
	return strings.Repeat(`{"NOT":`, n) + `{"id":{"eq":"a"}}` + strings.Repeat("}", n)
}

func repeated(n int, member string) string {
	return `{"OR":[` + strings.Repeat(member+",", n-1) + member + `]}`
}

var selections = map[string]string{
	``: "abc", `null`: "abc", ` { } `: "abc",
	`{"id":{"eq":"a"}}`:                                "a",
	`{"id":{"eq":"A"}}`:                                "",
	`{"id":{"notEq":"a"}}`:                             "bc",
	`{"id":{"in":["a","c","z"]}}`:                      "ac",
	`{"id":{"in":[]}}`:                                 "",
	`{"id":{"notIn":["a"]}}`:                           "bc",
	`{"id":{"gt":"a","lt":"c"}}`:                       "b",
	`{"id":{"gt":"a"},"id":{"lt":"c"}}`:                "b",
	`{"id":{"between":["b","c"]}}`:                     "bc",
	`{"parent":{"eq":null}}`:                           "a",
	`{"parent":{"notEq":null}}`:                        "bc",
	`{"parent":{"notEq":"ärger-1"}}`:                   "ac",
	`{"parent":{"in":[null,"ärger-1"]}}`:               "ab",
	`{"parent":{"notIn":[null,"ärger-1"]}}`:            "c",
	`{"parent":{"startsWith":"\u00e4r"}}`:              "b",
	`{"parent":{"contains":"ng lo"}}`:                  "c",
	`{"parent":{"contains":""}}`:                       "bc",
	`{"size":{"gte":10,"lte":10}}`:                     "a",
	`{"size":{"lt":10.5}}`:                             "a",
	`{"size":{"between":[10,2e1]}}`:                    "ab",
	`{"size":{"eq":null}}`:                             "c",
	`{"on":{"eq":false}}`:                              "b",
	`{"on":{"eq":true},"size":{"notEq":10}}`:           "c",
	`{"labels.order":{"eq":"42"}}`:                     "a",
	`{"labels.order":{"eq":42}}`:                       "a",
	`{"labels.order":{"gt":9}}`:                        "a",
	`{"labels.order":{"gt":"9"}}`:                      "",
	`{"labels.order":{"lt":100}}`:                      "a",
	`{"labels.order":{"between":[5,100]}}`:             "a",
	`{"labels.k8s.pod":{"gt":9}}`:                      "",
	`{"labels.order":{"eq":""}}`:                       "b",
	`{"labels.order":{"eq":null}}`:                     "c",
	`{"labels.k8s.pod":{"eq":"x"}}`:                    "a",
	`{"OR":[{"id":{"eq":"a"}},{"size":{"gt":10}}]}`:    "ab",
	`{"AND":[{"on":{"eq":true}},{"id":{"gt":"a"}}]}`:   "c",
	`{"NOT":{"on":{"eq":true},"size":{"notEq":null}}}`: "bc",
	`{"AND":[]}`:                                       "abc", `{"OR":[]}`: "",
	nested(filter.MaxDepth):                             "bc",
	repeated(filter.MaxConditions, `{"id":{"eq":"b"}}`): "b",
}

func TestSelectsWithoutAllocating(t *testing.T) {
	for source, want := range selections {
		passes, err := fields.Compile([]byte(source))
		require.NoError(t, err, source)
		var got strings.Builder
		for _, i := range items {
			if passes(i) {
				got.WriteString(i.id)
			}
			assert.Zero(t, testing.AllocsPerRun(5, func() { passes(i) }), source)
		}
		assert.Equal(t, want, got.String(), source)
	}
}

var refusals = map[string]string{
	`{"id":`:                       "not valid JSON",
	`[]`:                           "must be an object",
	`{"nme":{"eq":1}}`:             `unknown field "nme"; the fields are id, labels.<name>, on, parent, size`,
	`{"labels":{"eq":"x"}}`:        `unknown field "labels"`,
	`{"id.x":{"eq":"x"}}`:          `unknown field "id.x"`,
	`{"id":"a"}`:                   `field "id" needs an operator`,
	`{"id":null}`:                  `field "id" needs an operator`,
	`{"id":{}}`:                    `field "id" needs an operator`,
	`{"id":{"like":"a"}}`:          `no operator "like"`,
	`{"size":{"contains":"1"}}`:    `field "size" has no operator "contains"`,
	`{"on":{"between":[0,1]}}`:     `no operator "between"`,
	`{"size":{"gt":"1"}}`:          `gt on field "size" takes a number, not "1"`,
	`{"size":{"gt":null}}`:         "takes a number, not null",
	`{"id":{"eq":1}}`:              "takes a string",
	`{"on":{"eq":"true"}}`:         "takes true or false",
	`{"id":{"in":"a"}}`:            "takes an array",
	`{"id":{"in":["a",1]}}`:        "takes a string, not 1",
	`{"size":{"between":[1]}}`:     "two values",
	`{"size":{"between":[1,"2"]}}`: "takes a number",
	`{"OR":{}}`:                    "OR takes an array",
	`{"AND":[1]}`:                  "each member of AND",
	`{"NOT":[]}`:                   "NOT must be an object",
	nested(filter.MaxDepth + 1):    "depth 5",
	repeated(filter.MaxConditions+1, `{"id":{"eq":"b"}}`): "more than 50 conditions",
	repeated(filter.MaxConditions+1, `{}`):                "more than 50 conditions",
}

func TestRefusalsNameTheCause(t *testing.T) {
	for source, want := range refusals {
		_, err := fields.Compile([]byte(source))
		assert.True(t, wire.HasCode(err, wire.BadRequest), source)
		assert.ErrorContains(t, err, want, source)
	}
}

// FuzzCompile checks that any input is refused cleanly or gives a predicate that NOT inverts.
func FuzzCompile(f *testing.F) {
	for _, seeds := range []map[string]string{selections, refusals} {
		for source := range seeds {
			f.Add(source)
		}
	}
	f.Fuzz(func(t *testing.T, source string) {
		passes, err := fields.Compile([]byte(source))
		if err != nil {
			require.True(t, wire.HasCode(err, wire.BadRequest), err)
			return
		}
		inverse, err := fields.Compile([]byte(`{"NOT":` + source + `}`))
		for _, i := range items {
			if verdict := passes(i); err == nil {
				require.NotEqual(t, verdict, inverse(i))
			}
		}
	})
}
