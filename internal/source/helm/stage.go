package helm

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"

	"github.com/sonde/sonde/internal/yaml/yamlfiles"
)

// stage makes a chart at to that is the same as the one at from, except that its
// schemas are self-contained. values, if not nil, replaces its values.yaml: passing
// them with --values would merge them with the old ones.
func stage(from, to string, values []byte, depth int) error {
	info, err := os.Stat(from)
	switch name := filepath.Base(from); {
	case err != nil || depth > 2*maxNesting: // helm reports it
	case info.IsDir() && (name == "charts" || IsChart(from)):
		return stageFolder(from, to, values, depth)
	case info.Mode().IsRegular() && (name == schemaFile || IsPackageName(name)):
		data, err := yamlfiles.ReadFile(from)
		if err != nil {
			return err
		}
		return os.WriteFile(to, staged(name, data, depth), 0o600)
	}
	return os.Symlink(from, to)
}

func stageFolder(from, to string, values []byte, depth int) error {
	entries, err := os.ReadDir(from)
	err = errors.Join(err, os.Mkdir(to, 0o700))
	if values != nil {
		err = errors.Join(err, os.WriteFile(filepath.Join(to, valuesFile), values, 0o600))
	}
	for _, entry := range entries {
		if name := entry.Name(); name != ".git" && (name != valuesFile || values == nil) {
			err = errors.Join(err, stage(filepath.Join(from, name), filepath.Join(to, name), nil, depth+1))
		}
	}
	return err
}

// staged returns the content that a file of a chart has in the staged copy.
func staged(name string, data []byte, depth int) []byte {
	switch {
	case path.Base(name) == schemaFile:
		return selfContained(data)
	case IsPackageName(name) && depth <= 2*maxNesting:
		if repacked, err := repack(data, depth); err == nil { // otherwise it is no chart
			return repacked
		}
	}
	return data
}

func repack(data []byte, depth int) ([]byte, error) {
	unzipped, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	from, to := tar.NewReader(io.LimitReader(unzipped, 2*maxUnpacked)), tar.NewWriter(zipped)
	for {
		header, err := from.Next()
		if errors.Is(err, io.EOF) {
			err = errors.Join(to.Close(), zipped.Close())
			return out.Bytes(), err
		} else if err != nil {
			return nil, err
		}
		content, readErr := io.ReadAll(from)
		content = staged(header.Name, content, depth+2)
		header.Size = int64(len(content))
		headerErr := to.WriteHeader(header)
		if _, err := to.Write(content); errors.Join(readErr, headerErr, err) != nil {
			return nil, errors.Join(readErr, headerErr, err)
		}
	}
}
