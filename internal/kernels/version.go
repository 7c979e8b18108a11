package kernels

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// keptVersions lets a source file keep its version through an edit that leaves its kernels' bits alone and makes
// none slower, such as a renaming, so that users' decisions stay fresh. A row maps the digest of the edited
// file to the version that databases hold. Any further edit gives another digest, and so a new version.
var keptVersions = map[string]string{
	"0d103aac4c5b77a1": "1b7e96cc706d07b1", // sm90.cuh in the tier sm90
	"997b09795df751bc": "090cd421f57d6a63", // skinny.cu
	"54e969a066beb172": "1b018ddf7a34d346", // realign.cu
	"0efdd3e5e83fb2a2": "c32ab6ae107bc271", // simt.cu
}

// sourceVersion returns the version of the kernels that are compiled from some files, with some settings.
func sourceVersion(files map[string]string, settings ...any) string {
	digest := Hash(Toolchain, settings, withoutComments(files))
	return cmp.Or(keptVersions[digest], digest)
}

// Version returns the versions of the file's sources as one string, such as "sm80.cuh:1234+sm90.cuh:5678".
// If all the sources have the same version, it returns that alone.
func (f File) Version() string {
	if distinct := slices.Compact(slices.Sorted(maps.Values(f.Versions))); len(distinct) == 1 {
		return distinct[0]
	}
	var parts []string
	for _, source := range slices.Sorted(maps.Keys(f.Versions)) {
		parts = append(parts, source+":"+f.Versions[source])
	}
	return strings.Join(parts, "+")
}

// VersionOf is like [File.Version], for the sources of some kernels, which may be in several files.
func VersionOf(catalog []Kernel) string {
	versions := map[string]string{}
	for _, k := range catalog {
		versions[k.Template.Source()] = k.Version
	}
	return File{Versions: versions}.Version()
}

// UnchangedSince reports whether the kernel's source had its present version in an earlier build. The argument
// is that build's [File.Version], or several of them joined by "+".
func (k Kernel) UnchangedSince(earlier string) bool {
	parts := strings.Split(earlier, "+")
	return slices.Contains(parts, k.Version) || slices.Contains(parts, k.Template.Source()+":"+k.Version)
}

// Hash returns a short digest of its arguments.
func Hash(parts ...any) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))
}

// stringOrComment matches strings too, so that a "//" inside a string is not taken for a comment.
var stringOrComment = regexp.MustCompile(`("(?:[^"\\\n]|\\.)*")|//.*`)

// withoutComments returns C++ files without their line comments, indentation and blank lines, so that a
// better comment costs neither a rebuild nor anyone's decisions.
func withoutComments(files map[string]string) map[string][]string {
	code := map[string][]string{}
	for name, text := range files {
		for line := range strings.Lines(stringOrComment.ReplaceAllString(text, "$1")) {
			if trimmed := strings.TrimSpace(line); trimmed != "" {
				code[name] = append(code[name], trimmed)
			}
		}
	}
	return code
}
