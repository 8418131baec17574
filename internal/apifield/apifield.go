// Package apifield knows the JSON keys of Kubernetes' API types, and finds the
// key that a misspelt one stands for.
package apifield

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/agnivade/levenshtein"
)

var cache sync.Map // reflect.Type to map[string][]int

// Indexes returns the index of each of a struct's fields by its JSON key.
func Indexes(t reflect.Type) map[string][]int {
	cached, _ := cache.Load(t)
	if fields, ok := cached.(map[string][]int); ok {
		return fields
	}
	fields := map[string][]int{}
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name != "" {
			fields[name] = f.Index
		} else if f.Anonymous {
			for inner, index := range Indexes(f.Type) {
				fields[inner] = slices.Concat(f.Index, index)
			}
		}
	}
	cache.Store(t, fields)
	return fields
}

// Keys returns a struct's JSON keys, sorted.
func Keys(t reflect.Type) []string { return slices.Sorted(maps.Keys(Indexes(t))) }

// Struct returns the struct type that a key of t holds, directly or as the items
// of a list. It returns nil if there is no such key, or if it holds no struct.
func Struct(t reflect.Type, key string) reflect.Type {
	index, ok := Indexes(t)[key]
	if !ok {
		return nil
	}
	t = t.FieldByIndex(index).Type
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return nil
	}
	return t
}

// Fold removes case and separators, so that livenessProbe, liveness_probe and
// LivenessProbe are equal, and so are exec and the Python client's _exec.
func Fold(key string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || r == ' ' || r == '\u00A0' {
			return -1
		}
		return r
	}, strings.ToLower(key))
}

// Near returns the names that differ least from key after Fold, if they differ
// by at most limit characters.
func Near(key string, names []string, limit int) (nearest []string) {
	key = Fold(key)
	for _, name := range names {
		if len(key) > len(name)+limit {
			continue
		}
		switch d := levenshtein.ComputeDistance(key, Fold(name)); {
		case d < limit:
			nearest, limit = []string{name}, d
		case d == limit:
			nearest = append(nearest, name)
		}
	}
	return nearest
}
