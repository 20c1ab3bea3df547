package cluster

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
)

// Version is one exact etcd release. The zero Version means "none", and is written as "".
type Version struct{ Major, Minor, Patch int }

var (
	exactVersion = regexp.MustCompile(`^[vV]?(0|[1-9]\d{0,3})\.(0|[1-9]\d{0,3})\.(0|[1-9]\d{0,3})$`)
	looseVersion = regexp.MustCompile(`(?i)^(v?\d+(\.\d+)?(\.[x*])?|latest|stable)$`)
)

// ParseVersion reads "3.6.17" or "v3.6.17".
func ParseVersion(text string) (Version, error) {
	m := exactVersion.FindStringSubmatch(text)
	if m == nil && looseVersion.MatchString(text) {
		return Version{}, fmt.Errorf("%s is not pinned: write one exact version, such as 3.6.17", Quote(text))
	}
	var parts [3]int
	for i := 1; i < len(m); i++ {
		parts[i-1], _ = strconv.Atoi(m[i]) // the pattern admits only short runs of digits
	}
	v := Version{parts[0], parts[1], parts[2]}
	if v.IsZero() {
		return Version{}, fmt.Errorf("%s is not a version: write one exact version, such as 3.6.17", Quote(text))
	}
	return v, nil
}

// MustVersion is ParseVersion for constants.
func MustVersion(text string) Version {
	v, err := ParseVersion(text)
	if err != nil {
		panic(err)
	}
	return v
}

// IsZero reports whether v names no version.
func (v Version) IsZero() bool { return v == Version{} }

func (v Version) String() string {
	if v.IsZero() {
		return ""
	}
	return strconv.Itoa(v.Major) + "." + strconv.Itoa(v.Minor) + "." + strconv.Itoa(v.Patch)
}

// Compare orders versions, oldest first.
func (v Version) Compare(o Version) int {
	switch {
	case v.Major != o.Major:
		return cmp.Compare(v.Major, o.Major)
	case v.Minor != o.Minor:
		return cmp.Compare(v.Minor, o.Minor)
	}
	return cmp.Compare(v.Patch, o.Patch)
}

// AtLeast reports whether v is major.minor.0 or later.
func (v Version) AtLeast(major, minor int) bool {
	return v.Major > major || v.Major == major && v.Minor >= minor
}

// SameMinor reports whether v and o differ at most in their patch.
func (v Version) SameMinor(o Version) bool { return v.Major == o.Major && v.Minor == o.Minor }

// IsV2 reports whether v is an etcd2, which has no v3 API.
func (v Version) IsV2() bool { return v.Major == 2 }

// SupportedVersions says in words what [Version.Supported] accepts.
const SupportedVersions = "2.2, 2.3 and 3.1 to 3.7"

// Supported reports whether etcd-pilot knows how to run v.
func (v Version) Supported() bool {
	return v.AtLeast(2, 2) && !v.AtLeast(2, 4) || v.AtLeast(3, 1) && !v.AtLeast(3, 8)
}

// Unsupported says why etcd-pilot cannot run v, or returns "".
func (v Version) Unsupported() string {
	if v.Supported() {
		return ""
	}
	return fmt.Sprintf("etcd %s is not supported: choose one of %s", v, SupportedVersions)
}

// MarshalText implements [encoding.TextMarshaler].
func (v Version) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (v *Version) UnmarshalText(text []byte) (err error) {
	*v = Version{}
	if len(text) > 0 {
		*v, err = ParseVersion(string(text))
	}
	return err
}

// MinorOnly returns v with patch 0, as etcd writes a cluster's version.
func (v Version) MinorOnly() Version { return Version{v.Major, v.Minor, 0} }

// HasV2 reports whether v can hold a v2 keyspace.
func (v Version) HasV2() bool { return !v.AtLeast(3, 6) }

// CrashSafe reports whether v keeps every committed entry when it is killed. 3.5.0 to 3.5.2 do not.
func (v Version) CrashSafe() bool { return !v.AtLeast(3, 5) || v.Compare(Version{3, 5, 3}) >= 0 }

// Versions are the releases that a master has, oldest first.
type Versions []Version

// Has reports whether v is among them.
func (vs Versions) Has(v Version) bool { return slices.Contains(vs, v) }

// StandIn returns want, or else the first later patch of its minor, which reads the same data.
func (vs Versions) StandIn(want Version) (Version, bool) {
	for _, v := range vs {
		if v.SameMinor(want) && v.Patch >= want.Patch {
			return v, true
		}
	}
	return Version{}, false
}

// Strings writes each as text.
func (vs Versions) Strings() (texts []string) {
	for _, v := range vs {
		texts = append(texts, v.String())
	}
	return texts
}
