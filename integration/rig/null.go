package rig

import (
	"reflect"
	"strings"
	"testing"
)

// requireNoNull holds every answer that a test sees to the schemas' word: a list or a map is never null.
func requireNoNull(t testing.TB, v reflect.Value, path string) {
	switch v.Kind() {
	case reflect.Pointer:
		requireNoNull(t, v.Elem(), path)
	case reflect.Slice:
		for i := 0; i < v.Len() && v.Type().Elem().Kind() == reflect.Struct; i++ {
			requireNoNull(t, v.Index(i), path)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			tag := field.Tag.Get("json")
			isCollection := value.Kind() == reflect.Map || value.Kind() == reflect.Slice && value.Type().Elem().Kind() != reflect.Uint8
			if isCollection && tag != "" && tag != "-" && !strings.Contains(tag, ",omit") && value.IsNil() {
				t.Errorf("%s.%s is null", path, tag)
			}
			if field.IsExported() {
				requireNoNull(t, value, path+"."+tag)
			}
		}
	}
}
