package etcd

import (
	"strings"
)

// WithoutCorruptCheck turns off the check with which a member refuses to start beside one that holds other data.
func WithoutCorruptCheck(flags []Flag) (others []Flag) {
	for _, f := range flags {
		if f.Name == "feature-gates" {
			f.Value = strings.ReplaceAll(f.Value, "InitialCorruptCheck=true", "InitialCorruptCheck=false")
		}
		if strings.TrimPrefix(f.Name, "experimental-") != "initial-corrupt-check" {
			others = append(others, f)
		}
	}
	return others
}
