package condition

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestVerdicts(t *testing.T) {
	const order = `{"id":9007199254740993,"big":18446744073709551615,"huge":123456789012345678901234567890,
		"total":100,"rate":0.5,"items":[{"sku":"a"},{"sku":"é"}],"note":null,"n":1,"n":2}`
	many := "[" + strings.Repeat("1,", 999) + "1]"
	for _, c := range []struct{ when, body, want string }{
		{`data.id == 9007199254740993 && data.id != 9007199254740992 && data.id > params.id`, order, "true"},
		{`data.big == 18446744073709551615u && data.huge == "123456789012345678901234567890"`, order, "true"},
		{`data.total > 99.5 && data.rate < 1 && data.total == 100.0`, order, "true"},
		{`data.items.exists(i, i.sku == "é") && data.note == null && data.n == 2`, order, "true"},
		{`subject.split(".")[1] == "paid" && headers["Tenant"] == "a"`, order, "true"},
		{`has(data.coupon) || data.?coupon.orValue("") != "" || "Other" in headers`, order, "false"},
		{`data == null`, "\xff not JSON", "true"},
		{`data == null`, "", "true"},
		{`data.n == 2 && data.n == 2 && data.n == 2 && data.n == 2 && data.n == 2 && has(data.note)`, order, "true"},
		{`data.a == {"b": 1} && {"b": 1} == data.a && data.a == data.c && "a" in data && size(data) == 2`, `{"a":{"b":1},"c":{"b":1}}`, "true"},
		{`data.exists(k, k == "é") && data["é"].b == 1 && type(data) == map && "%s".format([data]) != ""`, `{"\u00e9":{"b":1}}`, "true"},
		{`data == 12`, " 12\n", "true"},
		{`data.coupon == "x"`, order, "no such key: coupon"},
		{`data.total`, order, "it gave int"},
		{`data.all(a, a == 1)`, many, "true"},
		{`data.all(a, data.all(b, a == b))`, many, "cost limit"},
	} {
		compiled, err := Compile(c.when)
		require.NoError(t, err, c.when)
		event := &Event{Subject: "order.paid", Header: map[string][]string{"Tenant": {"a", "b"}}, Body: []byte(c.body)}
		holds, err := compiled.Holds(event, NewParams([]byte(`{"id":9007199254740992}`)))
		if c.want == "true" || c.want == "false" {
			require.NoError(t, err, c.when)
			require.Equal(t, c.want == "true", holds, c.when)
		} else {
			require.ErrorContains(t, err, c.want, c.when)
		}
	}
}

func TestAFaultHasItsPosition(t *testing.T) {
	for when, want := range map[string]string{
		`data.total = 5`:        "line 1, column 12",
		"true &&\n  body.x":     "line 2, column 3: undeclared reference to 'body'",
		`subject > 5`:           "line 1, column 9",
		`subject`:               "must give true or false",
		`subject.matches("(a")`: "line 1, column 17",
	} {
		_, err := Compile(when)
		require.ErrorContains(t, err, want, when)
	}
}
