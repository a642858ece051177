package dictfile

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func firstRow(t *testing.T, fields *shape, text string) row {
	var rows []row
	require.NoError(t, readRows(strings.NewReader(text), fields, ReadOptions{}, func(r row) error {
		rows = append(rows, r)
		return r.fault
	}))
	return rows[0]
}

func TestWhatATableWouldErase(t *testing.T) {
	fields, err := newShape(craft)
	require.NoError(t, err)
	for _, c := range []struct{ stored, table, erased string }{
		{`{"name":{"ru":"a","en":"b"},"crewed":false}`, "key,name.de\nA,x", "name.ru name.en crewed"},
		{`{"name":{"ru":"a","pt_br":"b"}}`, "key,name.ru,name.pt-BR\nA,x,", ""},
		{`{"name":{"ru":"a","en":"b"}}`, "key,name\nA,x", "name.en"},
		{`{"name":{"ru":"a","en":"b"}}`, "key,name\nA,", "name.en"},
		{`{"name":{"ru":"a","en":"b"}}`, "key,name,name.en\nA,x,", ""},
		{`{"name":{"ru":"a","en":"b"}}`, "key,name\nA," + `"{""de"":""x""}"`, ""},
		{`{"name":{"ru":"a","en":"b"}}`, "key,name:json\nA,", ""},
		{`{"name":{"ru":"a","en":"b"}}`, "key,locale,name\nA,ru,x", "name.en"},
		{`{"name":{"ru":"a","en":"b"}}`, "key,locale,name\nA,ru,x\nB,en,y", ""},
		{`{"name":"for all"}`, "key,name.de\nA,x", "name"},
		{`{"name":"for all"}`, "key,locale,name\nA,de,x", "name"},
		{`{"name":"for all"}`, "key,name.ru,name.de\nA,x,y", ""},
		{`{"name":"for all"}`, "key,name\nA,x", ""},
		{`{"launch":{"year":1,"site":"x"},"tags":["a"]}`, "key,launch.year\nA,2", "launch.site tags"},
		{`{"launch":{"year":1,"site":"x"}}`, "key,launch\nA,{}", ""},
		{`{"mass_kg":null,"tags":[],"name":{"en":""}}`, "key,name.ru\nA,x", ""},
	} {
		r := firstRow(t, fields, c.table+"\n")
		require.Equal(t, c.erased, strings.Join(r.layout.erasedBy(r.Data, []byte(c.stored)), " "), c)
		require.Subset(t, r.layout.erasedBy(nil, []byte(c.stored)), strings.Fields(c.erased), "it is foreseen without the row")
	}
}

func TestMerging(t *testing.T) {
	fields, err := newShape(craft)
	require.NoError(t, err)
	const stored = `{"name":{"ru":"a","pt_br":"b"},"mass_kg":1.50,"tags":["x"],"launch":{"year":1}}`
	with := func(old, replacement string) string { return strings.Replace(stored, old, replacement, 1) }
	for _, c := range []struct{ stored, file, want string }{
		{stored, "key,name.de\nA,x", with(`"b"}`, `"b","de":"x"}`)},
		{stored, "key,name.pt-BR,mass_kg\nA,x,", with(`"b"`, `"x"`)},
		{stored, "key,name\nA,x", with(`"a"`, `"x"`)},
		{stored, "key,tags,launch.site\nA,y,z", with(`["x"],"launch":{"year":1}`, `["y"],"launch":{"year":1,"site":"z"}`)},
		{stored, "key,mass_kg:json\nA,null", stored},
		{stored, `{"key":"A","mass_kg":null,"name":{"ru":null},"absent":null}`, with(`"ru":"a","pt_br":"b"},"mass_kg":1.50`, `"pt_br":"b"}`)},
		{`{"name":"for all"}`, "key,name.de\nA,x", `{"name":{"ru":"for all","de":"x"}}`},
		{`{"name":"for all"}`, "key,name\nA,x", `{"name":"x"}`},
		{"", "key,name.de\nA,x", `{"name":{"de":"x"}}`},
	} {
		r := firstRow(t, fields, c.file+"\n")
		m := merger{fields: fields, nullRemoves: r.layout == nil}
		require.Equal(t, c.want, string(m.merge([]byte(c.stored), r.Data)), c.file)
	}

	fields.Definition.Fallback = new(false)
	m := merger{fields: fields}
	require.Equal(t, `{"name":{"ru":"all","en":"x","pt-BR":"all"}}`, string(m.merge([]byte(`{"name":"all"}`), []byte(`{"name":{"en":"x"}}`))))
}

func TestPruneGuard(t *testing.T) {
	for _, c := range []struct {
		deleting, stored, allowed int
		passes                    bool
	}{
		{10, 10, 0, true}, {11, 109, 0, false}, {11, 110, 0, true}, {2000, 20_000, 0, true}, {2001, 20_000, 0, false},
		{19_900, 20_000, 19_899, false}, {19_900, 20_000, 19_900, true},
	} {
		require.Equal(t, c.passes, CheckPrune(c.deleting, c.stored, c.allowed) == nil, c)
	}
}

func TestASpoolGivesBackWhatOutgrewMemory(t *testing.T) {
	s := &spool{}
	defer s.close()
	record := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, i<<15) }
	var spans []span
	for i := range 50 {
		at, err := s.put(record(i))
		require.NoError(t, err)
		spans = append(spans, at)
	}
	require.NotNil(t, s.file)
	for i, at := range spans {
		data, err := s.get(at)
		require.NoError(t, err)
		require.True(t, bytes.Equal(record(i), data), i)
	}
}
