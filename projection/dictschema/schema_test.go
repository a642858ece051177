package dictschema

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
)

func compile(schema string) (*Schema, error) {
	return Compile(wire.Definition{Bundle: "b", Name: "d", Schema: json.RawMessage(schema)})
}

func TestDefaultsAndLocales(t *testing.T) {
	s, err := Compile(wire.Definition{Bundle: "b", Name: "d", Locales: []string{"pt_br", "EN", "pt-BR", "zh_hant_tw"}})
	require.NoError(t, err)
	require.Equal(t, wire.Definition{
		Bundle: "b", Name: "d", Locales: []string{"pt-BR", "en", "zh-Hant-TW"}, DefaultLocale: "pt-BR", LabelField: "name", Fallback: new(true),
	}, s.Definition)

	for cause, def := range map[string]wire.Definition{
		"bundle must be":   {Bundle: "a:b", Name: "d"},
		"name must be":     {Bundle: "b", Name: "*"},
		"needs locales":    {Bundle: "b", Name: "d", Projection: true},
		`locale "en:US"`:   {Bundle: "b", Name: "d", Locales: []string{"en:US"}},
		`locale ""`:        {Bundle: "b", Name: "d", Locales: []string{""}},
		`locale "english"`: {Bundle: "b", Name: "d", Locales: []string{"en"}, DefaultLocale: "english"},
	} {
		_, err := Compile(def)
		require.ErrorContains(t, err, cause)
	}
}

func TestReferencesAreFoundWhereverTheyAreDeclared(t *testing.T) {
	s, err := compile(`{"$defs":{"country":{"type":"string","x-references":"countries.iso"}},
		"allOf":[{"properties":{"a/b c":{"x-references":"things.businessKey","x-resolve-label":true}}}],
		"required":["owner"],
		"properties":{
			"owner":{"$ref":"#/$defs/country","x-resolve-label":true},
			"crew":{"items":{"properties":{"born":{"anyOf":[{"type":"null"},{"$ref":"#/$defs/country"}]}}}},
			"outer":{"x-references":"tags","items":{"x-resolve-label":true}},
			"inner":{"x-resolve-label":true,"items":{"x-references":"tags"}},
			"twice":{"x-references":"tags","items":{"x-references":"tags"}},
			"tree":{"properties":{"children":{"items":{"$ref":"#/properties/tree"}}}}}}`)
	require.NoError(t, err)
	var found []string
	for _, r := range s.References {
		found = append(found, fmt.Sprint(r.Path, " → ", r.Dictionary, ".", r.TargetField, " ", r.ResolveLabel, " ", r.Pointer))
	}
	require.Equal(t, []string{
		"a/b c → things. true /allOf/0/properties/a~1b c",
		"crew.born → countries.iso false /$defs/country",
		"inner → tags. true /properties/inner",
		"outer → tags. true /properties/outer/items",
		"owner → countries.iso true /properties/owner",
		"twice → tags. false /properties/twice",
	}, found)
	require.True(t, s.Root.Properties["owner"].Required)
	require.Equal(t, []string{"null", "string"}, s.Root.Properties["crew"].Items.Properties["born"].Types)
}

func TestBadSchemasNameTheirFault(t *testing.T) {
	var defs strings.Builder
	for i := range 40 {
		fmt.Fprintf(&defs, `"%d":{"properties":{"l":{"$ref":"#/$defs/%d"},"r":{"$ref":"#/$defs/%[2]d"}}},`, i, i+1)
	}
	doubling := `{"$ref":"#/$defs/0","$defs":{` + defs.String()
	for schema, cause := range map[string]string{
		`[]`:                                       "must be a JSON object",
		`{"properties":{"a":{"type":"text"}}}`:     `field "properties.a.type"`,
		`{"properties":{"a":{"pattern":"("}}}`:     `field "properties.a.pattern"`,
		`{"properties":{"a":{"$ref":"#/no"}}}`:     "#/no",
		`{"properties":{"a":{"maximum":1e99999}}}`: "exponent",
		`{"x-localized":true}`:                     "not on the whole record",
		doubling + `"40":{}}}`:                     "more than 20000 fields",

		`{"properties":{"a":{"x-resolve-label":true}}}`:                          `field "a": x-resolve-label needs x-references`,
		`{"properties":{"a":{"x-localized":"yes"}}}`:                             "must be true or false",
		`{"properties":{"a":{"x-localised":true}}}`:                              "x-localized",
		`{"properties":{"a":{"x-reference":"t"}}}`:                               "x-references",
		`{"properties":{"a":{"x-references":"t."}}}`:                             `not "t."`,
		`{"properties":{"a":{"x-references":"t","x-localized":true}}}`:           "cannot be a reference",
		`{"properties":{"_resolved":{"x-localized":true}}}`:                      "the worker writes this field",
		`{"additionalProperties":{"x-references":"t"}}`:                          "not under additionalProperties",
		`{"properties":{"a":{"x-localized":true},"kid":{"$ref":"#"}}}`:           "contains itself",
		`{"properties":{"a":{"x-references":"t","items":{"x-references":"u"}}}}`: "two different references",
	} {
		_, err := compile(schema)
		require.ErrorContains(t, err, cause, schema)
		require.NotEqual(t, wire.Internal, wire.AsError(err).Code)
	}
}

func TestRefLoadsNoFileAndNoURL(t *testing.T) {
	path := filepath.Join(t.TempDir(), "schema.json")
	require.NoError(t, os.WriteFile(path, []byte(`{}`), 0o600))
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the URL was fetched") }))
	defer server.Close()
	for _, target := range []string{"file://" + path, path, server.URL, "other.json"} {
		_, err := compile(fmt.Sprintf(`{"properties":{"a":{"$ref":%q}}}`, target))
		require.ErrorContains(t, err, "$ref works only inside the schema")
	}
}

func TestValidate(t *testing.T) {
	s, err := compile(`{"type":"object","required":["name"],"additionalProperties":false,"$defs":{"short":{"type":"string","maxLength":5}},"properties":{
		"name":{"$ref":"#/$defs/short","x-localized":true},
		"code":{"$ref":"#/$defs/short"},
		"whole":{"type":"object","required":["ru"],"additionalProperties":{"type":"string"},"x-localized":true},
		"tags":{"items":{"type":"string","x-localized":true}},
		"n":{"type":"integer","maximum":9007199254740992},"any":{}}}`)
	require.NoError(t, err)
	for data, cause := range map[string]string{
		`{"name":"plain"}`:                      "",
		`{"name":{"ru":"МКС","en":null}}`:       "",
		`{"name":"a","whole":{"ru":"x"}}`:       "",
		`{"name":"a","tags":[{"ru":"x"},"y"]}`:  "",
		`{"name":"a","n":9007199254740992}`:     "",
		`{"name":"a","n":9007199254740993}`:     `field "n"`,
		`{"name":"a","n":1e9999999}`:            `field "n": a number may have`,
		`{"name":{"ru":"too long"}}`:            `field "name.ru": maxLength`,
		`{"name":7}`:                            `field "name": got number, want string`,
		`{"name":"a","code":{"ru":"x"}}`:        `field "code": got object, want string`,
		`{"name":"a","whole":{"en":"x"}}`:       `field "whole.ru": is required`,
		`{"name":"a","tags":["y",{"ru":1}]}`:    `field "tags.1.ru"`,
		`{}`:                                    `field "name": is required`,
		`{"name":"a","extra":1}`:                `field "extra": is not in the schema`,
		`{"name":"a","any":{"k":1,"\u006b":2}}`: `field "any.k": appears twice`,
		`{"name":"a"`:                           "not valid JSON",
		"{\"name\":\"\xff\"}":                   "not valid UTF-8",
		`{"name":"a","any":` + strings.Repeat("[", 70) + strings.Repeat("]", 70) + `}`: "nested more than 64 deep",
	} {
		if err := s.Validate([]byte(data)); cause == "" {
			require.NoError(t, err, data)
		} else {
			require.ErrorContains(t, err, cause, data)
		}
	}
}

func TestAcceptDropsWhiteSpaceAndNothingElse(t *testing.T) {
	s, err := compile("")
	require.NoError(t, err)
	const compact = `{"a":[1.50,{},[]],"b":" \"\\","c":null}`
	for _, data := range []string{compact, `{"a":[1.50,{ },[]],"b":" \"\\","c":null}`, "{\n\"a\" : [ 1.50, {}, [\t] ], \"b\": \" \\\"\\\\\", \"c\": null }"} {
		stored, err := s.Accept(data)
		require.NoError(t, err)
		require.Equal(t, compact, stored)
	}
}
