package podspec

import "strings"

// IgnoreAnnotation lists the rules of lint and the causes of why to suppress, on an object
// or its pod template. An entry is NAME, or CONTAINER/NAME for one container.
const IgnoreAnnotation = "sonde/ignore"

// Ignored returns the entries of the [IgnoreAnnotation].
func Ignored(annotations map[string]string) []string {
	return strings.Fields(strings.ReplaceAll(annotations[IgnoreAnnotation], ",", " "))
}
