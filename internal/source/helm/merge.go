package helm

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// A ValuesError is a values file that is not valid YAML.
type ValuesError struct {
	Path string
	Err  error
}

func (e *ValuesError) Error() string { return cmp.Or(e.Path, "its values") + ":" + e.Err.Error() }

// mergeFiles returns the values files as one, for helm's standard input. They may
// hold secrets, and a copy on the disk would stay there if Sonde were killed.
//
// Helm 3 reads only a file's first document, and Helm 4 merges them all. So the
// result has two documents: the values for Helm 3, and then those for Helm 4.
func mergeFiles(files []File) ([]byte, error) {
	first, all := map[string]any{}, map[string]any{}
	for _, file := range files {
		if err := yamldoc.Check(file.Data); err != nil {
			return nil, &ValuesError{file.Path, err}
		}
		if err := mergeDocument(first, file.Data); err != nil {
			return nil, &ValuesError{file.Path, err}
		}
		documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(file.Data)))
		for doc, err := documents.Read(); err == nil; doc, err = documents.Read() {
			_ = mergeDocument(all, doc) // a fault in the first document was reported above
		}
	}
	forHelm3, err3 := json.Marshal(first)
	forHelm4, err4 := json.Marshal(all)
	return fmt.Appendf(nil, "%s\n---\n%s\n", forHelm3, forHelm4), errors.Join(err3, err4)
}

func mergeDocument(into map[string]any, doc []byte) error {
	var values map[string]any
	keepNumbers := func(d *json.Decoder) *json.Decoder { d.UseNumber(); return d }
	if yaml.Unmarshal(doc, &values, keepNumbers) != nil {
		return errors.New("the values are not a mapping of keys to values")
	}
	mergeMaps(into, values)
	return nil
}

// mergeMaps follows Helm's loader.MergeMaps.
func mergeMaps(into, from map[string]any) {
	for key, value := range from {
		old, wasMap := into[key].(map[string]any)
		if update, isMap := value.(map[string]any); wasMap && isMap {
			mergeMaps(old, update)
		} else {
			into[key] = value
		}
	}
}
